//! `sengi admin quota`.

use clap::Args;
use sengi_base::Result;
use sengi_base::settings::parse;
use sengi_base::text::binary_size;
use sengi_client::FileSystem;

use crate::terminal::say;

#[derive(Args)]
pub struct Arguments {
    folder: String,
    /// The most files and folders, with the folder itself
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..i64::MAX as u64))]
    names: Option<u64>,
    /// The most bytes of all replicas, such as 500g
    #[arg(long, value_name = "SIZE", value_parser = parse::size)]
    space: Option<u64>,
    /// Lift the quotas that are not given
    #[arg(long)]
    clear: bool,
}

pub fn run(
    fs: &FileSystem,
    Arguments {
        folder,
        names,
        space,
        clear,
    }: Arguments,
) -> Result<()> {
    // The only value that can still be refused goes first.
    if space.is_some() || clear {
        fs.set_space_quota(&folder, space)?;
    }
    if names.is_some() || clear {
        fs.set_name_quota(&folder, names)?;
    }
    let usage = fs.quota_usage(&folder)?;
    let of = |quota: Option<u64>, show: fn(u64) -> String| match quota {
        Some(quota) if quota < i64::MAX as u64 => format!(" of {}", show(quota)),
        _ => ", with no quota".to_owned(),
    };
    say!(
        "names: {}{}",
        usage.names,
        of(usage.name_quota, |names| names.to_string())
    )?;
    say!(
        "space: {}{}",
        binary_size(usage.space),
        of(usage.space_quota, binary_size)
    )
}
