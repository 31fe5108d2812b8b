//! `--dir`, which says where a local cluster is kept.

use std::path::PathBuf;

use clap::Args;
use sengi_base::{Context, Result, fail};

#[derive(Args)]
pub struct Place {
    /// The cluster's folder [default: ~/.sengi]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

impl Place {
    /// For a command that also takes a daemon's folder. Without `--dir`, it must be a cluster's.
    pub fn given_or_existing_folder(&self) -> Result<PathBuf> {
        let folder = self.folder()?;
        if self.dir.is_none() && super::layout::Layout::find(&folder)?.is_none() {
            fail!(
                NotFound,
                "{} holds no cluster; start one and stop it first, or name a NameNode's folder with --dir",
                folder.display()
            );
        }
        Ok(folder)
    }

    pub fn folder(&self) -> Result<PathBuf> {
        let folder = if let Some(folder) = &self.dir {
            folder.clone()
        } else if let Some(home) = std::env::home_dir() {
            home.join(".sengi")
        } else {
            fail!(
                InvalidInput,
                "there is no home folder; name a folder with --dir"
            );
        };
        std::path::absolute(&folder).context(folder.display())
    }
}
