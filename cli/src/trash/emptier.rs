//! The thread of a NameNode's process that expunges every user's trash.

use std::time::Duration;

use sengi_base::settings::{Configure, TRASH_CHECKPOINT_INTERVAL, TRASH_INTERVAL};
use sengi_base::{ErrorKind, Result, Settings, clock, tolerating};
use sengi_client::FileSystem;
use sengi_dfs::{Cluster, Internals, TRASH, join};
use sengi_net::rpc::Connection;
use sengi_proto::masters::GetRoleRequest;
use sengi_server::daemon::Daemon;

use super::Trash;

/// Starts the thread that empties every user's trash, if this NameNode has a trash interval.
pub fn start_emptier(daemon: &Daemon) -> Result<()> {
    let settings = &daemon.settings;
    let interval = settings.get(&TRASH_INTERVAL);
    if interval.is_zero() {
        return Ok(());
    }
    let mut period = settings.get(&TRASH_CHECKPOINT_INTERVAL);
    if period.is_zero() || period > interval {
        period = interval;
    }
    let period_ms = (period.as_millis() as u64).max(1000);
    let namenode = Connection::new(
        "NameNode",
        &daemon.address,
        daemon.listener.security.daemon_credentials(),
    )?;
    let emptier = move || {
        loop {
            // At multiples of the period on the clock, so that restarts do not put it off.
            std::thread::sleep(Duration::from_millis(
                period_ms - clock::wall_ms() % period_ms,
            ));
            // Each NameNode has such a thread.
            let is_active = namenode
                .call(GetRoleRequest {})
                .is_ok_and(|role| role.is_active);
            if is_active && let Err(error) = expunge_all(&namenode, interval) {
                tracing::warn!("cannot empty the trash: {error}");
            }
        }
    };
    std::thread::Builder::new().spawn(emptier)?;
    Ok(())
}

/// It acts as each user in turn. A user may have moved a folder there that they have no right to
/// delete.
fn expunge_all(namenode: &Connection, interval: Duration) -> Result<()> {
    let fs = FileSystem::from(Cluster::over(namenode.clone(), &Settings::default())?);
    for home in tolerating(ErrorKind::NotFound, fs.list("/user"))? {
        let as_user = FileSystem::from(
            fs.cluster()?
                .as_caller(|connection| connection.as_user(home.name())),
        );
        let trash = Trash {
            fs: as_user,
            root: join(&home.path, TRASH),
        };
        if fs.find(&trash.root)?.is_some()
            && let Err(error) = trash.expunge(interval)
        {
            tracing::warn!("cannot empty {:?}: {:?}", trash.root, error.to_string());
        }
    }
    Ok(())
}
