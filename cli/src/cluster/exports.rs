//! `sengi cluster env`.

use sengi_base::{Result, clock, linux};
use sengi_dfs::MASTERS_VARIABLE;
use sengi_net::security::{
    AUTHORITY_FILE, AUTHORITY_VARIABLE, Claims, Keys, Scope, TOKEN_VARIABLE,
};

use super::layout::Layout;
use super::roles::Active;
use crate::hadoop_home;
use crate::terminal::say;

const OWNER_TOKEN_MS: u64 = 7 * 24 * 3_600_000;

/// As one word for a POSIX shell.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

pub fn print(layout: &Layout) -> Result<()> {
    let home = layout.hadoop_home();
    hadoop_home::install(&home, &layout.namenodes())?;
    let namenode = Active::find(layout).namenode_or_any(layout);
    say!("export SENGI_CLUSTER={}", quoted(&namenode))?;
    if layout.masters() > 1 {
        say!(
            "export {MASTERS_VARIABLE}={}",
            quoted(&layout.namenodes().join(","))
        )?;
    } else {
        say!("unset {MASTERS_VARIABLE}")?;
    }
    match layout.keys() {
        None => say!("unset {AUTHORITY_VARIABLE} {TOKEN_VARIABLE}")?,
        Some(folder) => {
            let keys = Keys::load(&folder)?;
            let owner = linux::account_name();
            let claims = Claims::new(&owner, Scope::User, clock::wall_ms(), OWNER_TOKEN_MS);
            let token = keys.sign(&claims)?;
            let authority = folder.join(AUTHORITY_FILE);
            say!(
                "export {AUTHORITY_VARIABLE}={}",
                quoted(&authority.to_string_lossy())
            )?;
            say!("export {TOKEN_VARIABLE}={}", token.reveal())?;
        }
    }
    let below_home = |path: &str| quoted(&format!("{}{path}", home.display()));
    say!(
        "export HADOOP_HOME={}\nexport HADOOP_CONF_DIR={}",
        below_home(""),
        below_home("/etc/hadoop")
    )?;
    say!("export PATH={}:\"$PATH\"", below_home("/bin"))
}
