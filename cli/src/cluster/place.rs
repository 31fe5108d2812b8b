//! `--dir`, which says where a local cluster is kept.

use std::path::PathBuf;

use clap::Args;
use sengi_base::{Context, Result, fail};

use super::layout::Layout;

#[derive(Args)]
pub struct Place {
    /// The cluster's folder [default: ~/.sengi]
    #[arg(long, value_name = "FOLDER")]
    dir: Option<PathBuf>,
}

impl Place {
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

    /// The folder of the NameNode: the cluster's, or this folder itself if it holds no cluster.
    pub fn namenode_folder(&self) -> Result<PathBuf> {
        let folder = self.folder()?;
        match Layout::find(&folder)? {
            Some(layout) => Ok(layout.folder_of(layout.namenode_member())),
            None => Ok(folder),
        }
    }
}
