//! A relay that holds every request for a while, as a network between hosts would.
//!
//! It shares the cores with what is measured, so one thread serves all connections. It waits on
//! timer descriptors, which have no slack, while tokio's timers round up to whole milliseconds.

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::os::fd::AsFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy};
use tokio::net::unix::pipe;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;

use crate::usage::now;

pub(crate) struct Relay {
    pub(crate) addr: SocketAddr,
    shared: Arc<Shared>,
}

#[derive(Default)]
struct Shared {
    delay_nanos: AtomicU64,
    messages: AtomicU64,
}

impl Relay {
    /// Listens on loopback until the process ends. It starts with no delay.
    pub(crate) fn to(server: SocketAddr) -> io::Result<Self> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let (addr, shared) = (listener.local_addr()?, Arc::<Shared>::default());
        let runtime = (tokio::runtime::Builder::new_current_thread().enable_io()).build()?;
        let serving = serve(listener, server, shared.clone());
        thread::spawn(move || runtime.block_on(serving));
        Ok(Self { addr, shared })
    }

    pub(crate) fn set_delay(&self, delay: Duration) {
        (self.shared.delay_nanos).store(delay.as_nanos() as u64, Relaxed);
    }

    /// How many times clients have sent something. Requests that arrive together count once.
    pub(crate) fn messages(&self) -> u64 {
        self.shared.messages.load(Relaxed)
    }
}

async fn serve(
    listener: std::net::TcpListener,
    server: SocketAddr,
    shared: Arc<Shared>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::spawn(carry(listener.accept().await?.0, server, shared.clone()));
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr, shared: Arc<Shared>) -> io::Result<()> {
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from_client, mut to_client) = client.split();
    let (mut from_server, mut to_server) = server.split();
    let (arrived, mut held) = mpsc::unbounded_channel();
    let receive = async move {
        let mut buffer = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = from_client.read(&mut buffer).await {
            shared.messages.fetch_add(1, Relaxed);
            let due = now() + shared.delay_nanos.load(Relaxed);
            let _ = arrived.send((due, buffer[..length].to_vec()));
        }
        Ok(())
    };
    let forward = async {
        let mut timer = Timer::new()?;
        while let Some((due, bytes)) = held.recv().await {
            timer.sleep_until(due).await?;
            to_server.write_all(&bytes).await?;
        }
        to_server.shutdown().await
    };
    tokio::select! {
        replies = copy(&mut from_server, &mut to_client) => replies.map(drop),
        Err(error) = async { tokio::try_join!(receive, forward) } => Err(error),
    }
}

struct Timer {
    timer: TimerFd,
    /// The same descriptor, which tokio reads as it would a pipe.
    expiries: pipe::Receiver,
}

impl Timer {
    fn new() -> io::Result<Self> {
        let flags = TimerFlags::TFD_CLOEXEC | TimerFlags::TFD_NONBLOCK;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let copy = timer.as_fd().try_clone_to_owned()?;
        let expiries = pipe::Receiver::from_owned_fd_unchecked(copy)?;
        Ok(Self { timer, expiries })
    }

    async fn sleep_until(&mut self, due: u64) -> io::Result<()> {
        if now() < due {
            let expiry = Expiration::OneShot(Duration::from_nanos(due).into());
            (self.timer).set(expiry, TimerSetTimeFlags::TFD_TIMER_ABSTIME)?;
            self.expiries.read_u64().await?;
        }
        Ok(())
    }
}
