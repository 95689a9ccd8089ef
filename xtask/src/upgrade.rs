//! `cargo xtask upgrade`: runs the released command and this one on the same servers.

use std::{
    fs,
    path::{self, Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use crate::cargo;

/// The last release, which stores format 1.
const RELEASED: &str = "3987901c6df942e285de622808a307634b1cc07f";

#[derive(Debug, clap::Args)]
pub(crate) struct Args {
    /// The released `fencelock`, if it is built already
    #[arg(long, value_name = "PROGRAM", env = "FENCELOCK_RELEASED")]
    released: Option<PathBuf>,
    /// Run only the cases whose name contains this, such as a backend's name
    filter: Option<String>,
}

pub(crate) fn run(args: Args) -> Result<()> {
    let released = match args.released {
        Some(program) => path::absolute(program)?,
        None => build_released()?,
    };
    ensure!(
        released.is_file(),
        "there is no program {}: name the released fencelock, or none to have it built",
        released.display()
    );
    let mut cargo = cargo::workspace("test");
    cargo
        .env("FENCELOCK_RELEASED", released)
        .args(["--test", "cli", "--", "--ignored"])
        .args(args.filter);
    cargo::run("the upgrade check", &mut cargo)
}

fn build_released() -> Result<PathBuf> {
    let target = cargo::root().join("target");
    let dir = target.join("released").join(RELEASED);
    let (source, program) = (dir.join("source"), dir.join("fencelock"));
    if program.is_file() {
        return Ok(program);
    }
    unpack(&source)?;
    // The checkout's target directory has the registry's crates built already, with the features
    // that a test gives them. Cargo would take the two workspaces' own crates for the same, but it
    // keeps apart what is compiled through a wrapper.
    let mut build = cargo::at(&source, "build");
    build
        .env("RUSTC_WORKSPACE_WRAPPER", "env")
        .args(["--locked", "--all-features", "--test", "cli"])
        .arg("--target-dir")
        .arg(&target);
    cargo::run("building the released command", &mut build)?;
    // It is moved, so that nothing takes it for the checkout's.
    fs::rename(target.join("debug/fencelock"), &program)?;
    Ok(program)
}

fn unpack(source: &Path) -> Result<()> {
    fs::create_dir_all(source)?;
    let archive = source.with_extension("tar");
    let mut git = Command::new("git");
    git.current_dir(cargo::root())
        .args(["archive", "--output"])
        .arg(&archive)
        .arg(RELEASED);
    cargo::run("git archive", &mut git).context(
        "cannot read the released commit; in a shallow clone, run `git fetch --unshallow`",
    )?;
    let mut tar = Command::new("tar");
    tar.arg("-xf").arg(&archive).arg("-C").arg(source);
    cargo::run("unpacking", &mut tar)
}
