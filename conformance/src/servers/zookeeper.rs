//! ZooKeeper: its settings, its four-letter words and its data.

use std::{fs, path::Path, time::Duration};

use anyhow::{Result, ensure};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{
    install::LIGHT_JAVA,
    product::Family,
    provider::Provider,
    server::{Server, ServerBuilder, Setup},
};

/// A short tick lets sessions be short, and expire on time.
const CONFIG: &str = "clientPortAddress=127.0.0.1
clientPort={port}
dataDir={dir}
tickTime=200
maxSessionTimeout=86400000
maxClientCnxns=0
4lw.commands.whitelist=*
admin.enableServer=false
";

const JAVA_FLAGS: &[&str] = &[
    "-Dzookeeper.jmx.log4j.disable=true",
    "-Dzookeeper.preAllocSize=4096",
    "-Dznode.container.checkIntervalMs=500",
    "-Dznode.container.maxPerMinute=6000000",
];

/// Where a server keeps its snapshots and its log, and where a copy of them is put.
const DATA: &str = "version-2";
const BACKUP: &str = "backup";

/// The official image keeps its jars in a directory named for the full version.
const IN_OFFICIAL_IMAGE: &[&str] = &[
    "-c",
    r#"exec java -cp "/conf:$(echo /apache-zookeeper-*/lib)/*" "$@""#,
    "java",
];

pub(super) fn setup(builder: &ServerBuilder, provider: &Provider) -> Setup {
    let wrapper = if provider.installed().is_none() {
        IN_OFFICIAL_IMAGE
    } else {
        &[]
    };
    let args = (wrapper.iter().chain(LIGHT_JAVA).chain(JAVA_FLAGS).copied())
        .chain(builder.args.iter().map(String::as_str))
        .chain([
            "org.apache.zookeeper.server.quorum.QuorumPeerMain",
            "{dir}/zoo.cfg",
        ]);
    Setup {
        config_file: "zoo.cfg",
        config: CONFIG.to_owned(),
        args: args.map(str::to_owned).collect(),
        program: Some("sh"),
    }
}

/// A member of an ensemble cannot serve before its peers are up, so it only has to be alive.
pub(super) async fn answers(server: &Server) -> Result<()> {
    // A server that is starting may accept a connection and never close it.
    let status = timeout(Duration::from_secs(1), server.four_letter_word("srvr")).await??;
    let in_ensemble = server.dir().join("myid").exists();
    ensure!(
        status.contains("Mode: ") || (in_ensemble && !status.is_empty()),
        "it says {status:?}"
    );
    Ok(())
}

impl Server {
    /// Sends ZooKeeper a command such as `mntr`, `wchp` or `cons`, and returns its answer.
    pub async fn four_letter_word(&self, word: &str) -> Result<String> {
        self.expect_family(Family::Zookeeper)?;
        let mut stream = TcpStream::connect(self.addr()).await?;
        stream.write_all(word.as_bytes()).await?;
        let mut answer = String::new();
        stream.read_to_string(&mut answer).await?;
        Ok(answer)
    }

    /// Copies ZooKeeper's data aside. No write should be under way.
    pub fn back_up_zookeeper(&self) -> Result<()> {
        self.expect_family(Family::Zookeeper)?;
        copy_files(&self.dir().join(DATA), &self.dir().join(BACKUP))
    }

    /// Gives a ZooKeeper that is down the data that was last [copied](Self::back_up_zookeeper).
    pub fn restore_zookeeper(&self) -> Result<()> {
        self.expect_family(Family::Zookeeper)?;
        copy_files(&self.dir().join(BACKUP), &self.dir().join(DATA))
    }

    /// Removes the data of a ZooKeeper that is down.
    pub fn empty_zookeeper(&self) -> Result<()> {
        self.expect_family(Family::Zookeeper)?;
        Ok(fs::remove_dir_all(self.dir().join(DATA))?)
    }
}

/// Leaves `to` with the files of `from`, and no others.
fn copy_files(from: &Path, to: &Path) -> Result<()> {
    if to.exists() {
        fs::remove_dir_all(to)?;
    }
    fs::create_dir(to)?;
    for file in fs::read_dir(from)? {
        let file = file?;
        fs::copy(file.path(), to.join(file.file_name()))?;
    }
    Ok(())
}
