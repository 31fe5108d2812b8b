//! Users' groups, as the NameNode's host knows them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_base::Result;
use sengi_net::rpc::Caller;
use sengi_server::daemon;

use crate::permissions::User;

const FRESH_FOR: Duration = Duration::from_secs(300);
const CACHED_USERS: usize = 10_000;

type Names = Arc<[String]>;

#[derive(Default)]
pub struct Groups {
    cache: Mutex<HashMap<String, (Instant, Names)>>,
}

impl Groups {
    pub async fn identify(&self, caller: Caller) -> Result<User> {
        let Caller {
            user: name, call, ..
        } = caller;
        if let Some(groups) = self.cached(&name) {
            return Ok(User { name, groups, call });
        }
        let account = name.clone();
        let groups = daemon::unblock(move || Ok(look_up(&account))).await?;
        let mut cache = self.cache.lock();
        if cache.len() >= CACHED_USERS {
            cache.clear();
        }
        cache.insert(name.clone(), (Instant::now(), groups.clone()));
        Ok(User { name, groups, call })
    }

    fn cached(&self, name: &str) -> Option<Names> {
        let cache = self.cache.lock();
        let (looked_up, groups) = cache.get(name)?;
        if looked_up.elapsed() >= FRESH_FOR {
            return None;
        }
        Some(groups.clone())
    }
}

fn look_up(name: &str) -> Names {
    let Some(account) = uzers::get_user_by_name(name) else {
        return Names::default();
    };
    let groups = uzers::get_user_groups(name, account.primary_group_id()).unwrap_or_default();
    groups
        .iter()
        .map(|group| group.name().to_string_lossy().into_owned())
        .collect()
}
