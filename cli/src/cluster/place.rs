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
