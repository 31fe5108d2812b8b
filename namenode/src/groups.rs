//! Users' groups: those that a static mapping gives them, or else those of their account on the
//! NameNode's host.
//!
//! The mapping comes from a setting. An operator can load another into the running cluster, where it
//! is part of the replicated state, so that all masters agree on it. It lasts until the setting changes.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sengi_base::settings::group_mapping;
use sengi_base::{Result, error};
use sengi_net::rpc::Caller;
use sengi_proto::fs::{self, Done};
use sengi_server::daemon;

use crate::config::Config;
use crate::leader::Leader;
use crate::permissions::User;
use crate::state::{Edit, LoadedGroups, State};

const FRESH_FOR: Duration = Duration::from_secs(300);
const CACHED_USERS: usize = 10_000;

type Names = Arc<[String]>;

pub struct StaticGroups(HashMap<String, Names>);

impl StaticGroups {
    pub fn in_force(config: &Config, state: &State) -> Self {
        let text = match state.loaded_groups() {
            Some(loaded) if loaded.replaces == config.group_mapping => &loaded.mapping,
            _ => &config.group_mapping,
        };
        // Both were checked when they were set.
        let mapping = group_mapping(text).unwrap_or_default().into_iter();
        Self(
            mapping
                .map(|(user, groups)| (user, groups.into()))
                .collect(),
        )
    }

    /// Takes a user with the groups that the host knows of.
    pub fn apply_to<'a>(&self, user: &'a User) -> Cow<'a, User> {
        match self.0.get(&user.name) {
            Some(groups) => Cow::Owned(User {
                groups: groups.clone(),
                ..user.clone()
            }),
            None => Cow::Borrowed(user),
        }
    }
}

pub fn load_mapping(
    leader: &mut Leader,
    user: &User,
    request: fs::RefreshGroupsRequest,
) -> Result<Done> {
    leader.access(user).check_superuser()?;
    let Some(mapping) = request.mapping else {
        return Ok(Done {});
    };
    group_mapping(&mapping).map_err(|why| error!(InvalidInput, "{why}"))?;
    leader.at_most_once(user, |tx| {
        let replaces = tx.config().group_mapping.clone();
        if mapping != replaces {
            tx.check_finalized("loaded mappings of groups")?;
            tx.commit(Edit::LoadGroups(Some(LoadedGroups { mapping, replaces })));
        } else if tx.state().loaded_groups().is_some() {
            tx.commit(Edit::LoadGroups(None));
        }
        Ok(())
    })
}

/// What the host has said of its accounts.
#[derive(Default)]
pub struct Groups {
    cache: Mutex<HashMap<String, (Instant, Names)>>,
}

impl Groups {
    pub async fn identify(&self, caller: Caller) -> Result<User> {
        let groups = self.of(&caller.user).await?;
        Ok(User {
            name: caller.user,
            groups,
            call: caller.call,
        })
    }

    pub async fn of(&self, user: &str) -> Result<Names> {
        if let Some(groups) = self.cached(user) {
            return Ok(groups);
        }
        let account = user.to_owned();
        let groups = daemon::unblock(move || Ok(look_up(&account))).await?;
        let mut cache = self.cache.lock();
        if cache.len() >= CACHED_USERS {
            cache.clear();
        }
        cache.insert(user.to_owned(), (Instant::now(), groups.clone()));
        Ok(groups)
    }

    pub fn forget_all(&self) {
        self.cache.lock().clear();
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
