//! The core on its own, where a test must set the clock or the order of events.

use std::time::Duration;

use sengi_common::Settings;
use sengi_common::clock::Now;
use sengi_common::rpc::CallId;
use sengi_proto::fs;

use super::{Core, User};
use crate::namespace::{Namespace, Ownership};

const START_MS: u64 = 1_000_000_000;

fn user(name: &str) -> User {
    User { name: name.to_owned(), groups: Default::default(), call: None }
}

fn calling(name: &str, number: u32) -> User {
    User { call: Some(CallId::new(1 << 64, number)), ..user(name) }
}

fn start(namespace: Namespace) -> Core {
    let mut core = Core::new(namespace, Settings::default(), "root".to_owned(), 1);
    core.set_time(Now { wall_ms: START_MS, uptime: Duration::ZERO });
    core
}

fn new_core() -> Core {
    let ownership = Ownership { owner: "root".into(), group: "supergroup".into() };
    start(Namespace::new("cluster".to_owned(), &ownership, 0).unwrap())
}

/// Lets time pass, with a tick each second.
fn pass(core: &mut Core, seconds: u64) {
    for _ in 0..seconds {
        core.set_time(Now { wall_ms: core.now.wall_ms + 1000, uptime: core.now.uptime + Duration::from_secs(1) });
        core.tick();
    }
}

fn mkdir(core: &mut Core, user: &User, path: &str) -> fs::Entry {
    core.make_directory(user, fs::MakeDirectoryRequest { path: path.to_owned(), mode: 0o777, parents: true }).unwrap()
}

fn stat(core: &mut Core, path: &str) -> Option<fs::Entry> {
    core.stat(&user("root"), fs::StatRequest { path: path.to_owned() }).unwrap().entry
}

fn chmod(core: &mut Core, user: &User, path: &str, mode: u32) {
    let request = fs::SetAttributesRequest { path: path.to_owned(), mode: Some(mode), ..Default::default() };
    core.set_attributes(user, request).unwrap();
}

#[test]
fn a_retry_is_known_whatever_the_clock_does_until_its_time_is_up() {
    let mut core = new_core();
    mkdir(&mut core, &user("root"), "/d");
    chmod(&mut core, &calling("root", 1), "/d", 0o777);
    core.now.wall_ms += 86_400_000;
    chmod(&mut core, &calling("root", 2), "/d", 0o700);
    pass(&mut core, 600);
    chmod(&mut core, &calling("root", 1), "/d", 0o777);
    assert_eq!(stat(&mut core, "/d").unwrap().mode, 0o700);
    pass(&mut core, 60);
    assert!(core.namespace.retry_cache().is_empty());
}

#[test]
fn one_users_call_id_does_not_stand_for_anothers() {
    let mut core = new_core();
    mkdir(&mut core, &calling("alice", 1), "/tmp/secret");
    assert_eq!(mkdir(&mut core, &calling("bob", 1), "/tmp/own").name, "own");
}
