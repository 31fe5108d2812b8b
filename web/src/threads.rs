//! Blocking work, on only some of the threads that the NameNode has for that.

use sengi_base::{Error, Result};
use sengi_server::daemon;
use tokio::sync::Semaphore;

/// Half of the runtime's pool. The NameNode needs the rest to answer the calls that these threads
/// wait for.
static TURNS: Semaphore = Semaphore::const_new(256);

pub async fn unblock<T: Send + 'static>(
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let turn = TURNS.acquire().await.map_err(Error::other)?;
    daemon::unblock(move || {
        let _turn = turn;
        work()
    })
    .await
}
