//! Masters are added, removed and replaced, and a cluster comes back from the loss of most of them.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use sengi_integration::{Cluster, Run, Running, data, http, wait_until};

use crate::failover::{master_of, standbys};

/// Each master's role, by its address.
fn roles(cluster: &Cluster) -> BTreeMap<String, String> {
    let list = cluster.sengi("admin masters list --json").outcome();
    let list = list.succeeded().json();
    let mut roles = BTreeMap::new();
    for master in list["masters"].as_array().unwrap() {
        let [address, role] = ["address", "role"].map(|it| master[it].as_str().unwrap().to_owned());
        roles.insert(address, role);
    }
    roles
}

fn wait_for_standbys(cluster: &Cluster, count: usize) {
    wait_until("the standbys answer", || {
        let roles = roles(cluster);
        let standbys = roles.values().filter(|&role| role == "standby").count();
        standbys == count && roles.len() == count + 1
    });
}

fn offline(cluster: &Cluster, words: &str) -> std::process::Command {
    let mut command = cluster.sengi(words);
    command.arg("--dir").arg(&cluster.folder);
    command
}

/// Unlike `cluster start`, this leaves it to the NameNode to join.
fn start_by_hand(cluster: &Cluster, name: &str, options: &str) -> Running {
    let address = cluster.address_of(name);
    let (host, port) = address.split_once(':').unwrap();
    let mut command = cluster.sengi(&format!(
        "namenode --bind {host} --port {port} {options} --dir"
    ));
    command.arg(cluster.folder.join(name)).start()
}

#[test]
fn one_master_grows_to_three_and_can_then_be_lost() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/file", b"kept").unwrap();
    cluster.sengi("run wordcount /file /out").ok();
    cluster.manage("start --masters 3").ok();
    wait_for_standbys(&cluster, 2);
    // This is how a client hears of the new masters.
    cluster.fs.list("/").unwrap();

    cluster.lose("master-1");
    assert_eq!(cluster.fs.read("/file").unwrap(), b"kept");
    assert_eq!(cluster.job(1).attempts().unwrap().len(), 4);
    cluster.restart();
    wait_for_standbys(&cluster, 2);
}

#[test]
fn a_master_that_was_down_during_checkpoints_catches_up() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let [late, other]: [String; 2] = standbys(&cluster).try_into().unwrap();
    cluster.kill(&late);
    for number in 0..3 {
        cluster.fs.create_dir(&format!("/{number}")).unwrap();
        cluster.sengi(&format!("admin backup backup-{number}")).ok();
    }
    cluster.restart();
    cluster.kill(&other);
    let address = cluster.address_of(&late);
    cluster.sengi("admin masters transfer").arg(address).ok();
    assert_eq!(cluster.active("namenode"), late);
    assert_eq!(cluster.fs.glob("/?").unwrap().len(), 3);
}

#[test]
fn a_master_is_replaced_by_one_at_another_address() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.fs.write("/file", b"kept").unwrap();
    let host = cluster.address.split(':').next().unwrap();
    let free = std::net::TcpListener::bind((host, 0)).unwrap();
    let address = free.local_addr().unwrap();
    drop(free);
    let masters = cluster.masters.join(",");
    let port = address.port();
    let _new = cluster
        .sengi(&format!(
            "namenode --dir new --bind {host} --port {port} -Dsengi.masters={masters}"
        ))
        .start();
    cluster.sengi(&format!("admin masters add {address}")).ok();
    wait_for_standbys(&cluster, 3);

    let old = cluster.active("namenode");
    let old_address = cluster.address_of(&old);
    cluster.sengi("admin masters remove").arg(&old_address).ok();
    wait_for_standbys(&cluster, 2);
    assert!(!roles(&cluster).contains_key(&old_address));
    cluster.kill(&old);

    cluster
        .sengi(&format!("admin masters transfer {address}"))
        .ok();
    assert_eq!(roles(&cluster)[&address.to_string()], "active");
    assert_eq!(cluster.fs.read("/file").unwrap(), b"kept");
}

#[test]
fn changes_that_would_cost_the_majority_are_refused() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let [dead, live]: [String; 2] = standbys(&cluster).try_into().unwrap();
    cluster.kill(&dead);
    wait_until("it is missed", || {
        roles(&cluster)[&cluster.address_of(&dead)] == "unreachable"
    });
    let mut remove = cluster.sengi("admin masters remove");
    remove.arg(cluster.address_of(&live)).refused(&["majority"]);
    let mut transfer = cluster.sengi("admin masters transfer");
    transfer.arg(cluster.address_of(&dead)).refused(&[]);
    cluster.fs.create_dir("/still-serving").unwrap();
}

#[test]
fn no_call_fails_during_transfers() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let is_done = AtomicBool::new(false);
    let made = std::thread::scope(|scope| {
        let maker = scope.spawn(|| {
            let mut made = 0;
            while !is_done.load(Ordering::Relaxed) {
                cluster.fs.create_dir(&format!("/made-{made}")).unwrap();
                made += 1;
            }
            made
        });
        let transfers = [(); 4].map(|()| {
            let before = cluster.active("namenode");
            let outcome = cluster.sengi("admin masters transfer").outcome();
            (outcome, cluster.active("namenode") != before)
        });
        is_done.store(true, Ordering::Relaxed);
        for (outcome, has_moved) in transfers {
            outcome.succeeded();
            assert!(has_moved);
        }
        maker.join().unwrap()
    });
    assert_eq!(cluster.fs.glob("/made-*").unwrap().len(), made);
}

#[test]
fn one_survivor_is_a_way_back() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.fs.write("/file", b"kept").unwrap();
    for name in standbys(&cluster) {
        cluster.lose(&master_of(&name));
    }
    let mut start = cluster.manage("start");
    start.refused(&["no majority", "masters recover"]);
    offline(&cluster, "admin masters recover").refused(&["in use"]);

    cluster.manage("stop").ok();
    offline(&cluster, "admin masters recover").ok();
    cluster.restart();
    wait_for_standbys(&cluster, 2);
    cluster.kill(&cluster.active("namenode"));
    assert_eq!(cluster.fs.read("/file").unwrap(), b"kept");
}

#[test]
fn a_backup_is_restored_to_three_masters() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    cluster.fs.write("/before", b"kept").unwrap();
    cluster.sengi("admin backup backup").ok();
    cluster.fs.create_dir("/after").unwrap();
    cluster.manage("stop").ok();
    offline(&cluster, "admin restore backup").ok();
    cluster.restart();
    wait_for_standbys(&cluster, 2);

    cluster.kill(&cluster.active("namenode"));
    assert_eq!(cluster.fs.read("/before").unwrap(), b"kept");
    assert_eq!(cluster.fs.find("/after").unwrap(), None);
}

#[test]
fn a_master_that_restarts_while_it_catches_up_gets_its_vote() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    for number in 0..2000 {
        cluster.fs.create_dir(&format!("/{number}")).unwrap();
    }
    let name = &standbys(&cluster)[0];
    cluster.lose(&master_of(name));
    let listed = format!("-Dsengi.masters={}", cluster.masters.join(","));
    let first_run = start_by_hand(&cluster, name, &listed);
    let checkpoint = cluster
        .folder
        .join(name)
        .join("current/checkpoint-00000000000000000001");
    wait_until("it has been sent the checkpoint", || checkpoint.exists());
    drop(first_run);

    let _second_run = start_by_hand(&cluster, name, &listed);
    wait_for_standbys(&cluster, 2);
}

#[test]
fn a_wiped_master_without_the_list_founds_no_second_cluster() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let name = &standbys(&cluster)[0];
    cluster.lose(&master_of(name));
    let first_run = start_by_hand(&cluster, name, "");
    first_run
        .finish()
        .failed_with(&["another cluster", "sengi.masters"]);

    let second_run = start_by_hand(&cluster, name, "");
    wait_until("it is up", || second_run.stderr_so_far().contains("is up"));
    let address = cluster.address_of(name);
    let readiness = || http::request(&address, "GET /readyz", &[], b"");
    assert!(readiness().text().contains("no vote"));
    cluster.sengi("admin masters add").arg(&address).ok();
    wait_until("it is ready", || readiness().status == 200);
}

#[test]
fn a_master_whose_last_record_is_damaged_does_not_vote_without_it() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    let [late, holder]: [String; 2] = standbys(&cluster).try_into().unwrap();
    cluster.kill(&late);
    cluster.fs.create_dir("/acknowledged").unwrap();
    cluster.kill("*");
    let mut journals = cluster.find_files(|name| name.starts_with("journal-"));
    journals.retain(|path| path.starts_with(cluster.folder.join(&holder)));
    let journal = journals.last().unwrap();
    let bytes = std::fs::read(journal).unwrap();
    let last_byte = bytes.iter().rposition(|&byte| byte != 0).unwrap();
    // The byte must not become zero, as a sector that a crash has lost would be.
    let victim = (0..=last_byte).rfind(|&offset| bytes[offset].count_ones() > 1);
    data::flip_a_bit(journal, victim.unwrap() as u64);

    let refusal = start_by_hand(&cluster, &holder, "").finish();
    refusal.failed_with(&["damaged", "empty folder"]);
    std::fs::remove_dir_all(cluster.folder.join(&holder)).unwrap();
    cluster.restart();
    assert!(cluster.fs.find("/acknowledged").unwrap().is_some());
}

#[test]
fn a_mistyped_folder_is_not_made() {
    let home = tempfile::tempdir().unwrap();
    for words in [
        "admin masters recover --dir typo",
        "admin upgrade rollback --dir typo",
    ] {
        let mut command = sengi_integration::sengi(words.split(' '));
        command
            .current_dir(&home)
            .refused(&["typo", "No such file"]);
    }
    assert!(!home.path().join("typo").exists());
}

#[test]
fn a_master_joins_though_the_leaders_checkpoint_is_damaged() {
    let cluster = Cluster::start("--masters 3 --nodes 1");
    for name in ["first", "second"] {
        cluster.fs.create_dir(name).unwrap();
        cluster.sengi(&format!("admin backup {name}")).ok();
    }
    let leader = cluster.folder.join(cluster.active("namenode"));
    let mut checkpoints = cluster.find_files(|name| name.starts_with("checkpoint-"));
    checkpoints.retain(|path| path.starts_with(&leader));
    let modified = |path: &&std::path::PathBuf| path.metadata().unwrap().modified().unwrap();
    let newest = checkpoints.iter().max_by_key(modified).unwrap();
    data::flip_a_bit(newest, newest.metadata().unwrap().len() / 2);
    cluster.lose(&master_of(&standbys(&cluster)[0]));
    cluster.restart();
    wait_for_standbys(&cluster, 2);
}
