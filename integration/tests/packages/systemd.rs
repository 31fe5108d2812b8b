//! The manual's steps for the Debian package, on three masters and three workers.

use std::path::Path;

use sengi_integration::hosts::Hosts;
use sengi_integration::manual::{blocks, inline_code};
use sengi_integration::{Run, data, wait_until};

use crate::machine::Machine;
use crate::make_deb;

const PAGE: &str = "docs/hosts.md";
const HOSTNAMES: [&str; 6] = [
    "master1", "master2", "master3", "worker1", "worker2", "worker3",
];
const MASTERS: usize = 3;

const PID_OF_NAMENODE: &str = "systemctl show --property MainPID --value sengi-namenode";

fn install(machine: &Machine) {
    let command = inline_code(PAGE, "sudo dpkg").replace("$(scripts/make-deb)", "sengi.deb");
    machine.shell(&command).ok();
}

/// Gives a host the settings, and the keys that the manual lists for it.
fn distribute(first_master: &Machine, machine: &Machine, keys: &Path) {
    let settings = "/etc/sengi/sengi.toml";
    machine.copy_in(&first_master.path(settings), settings);
    for entry in keys.read_dir().unwrap() {
        let source = entry.unwrap().path();
        let name = source.file_name().unwrap().to_str().unwrap();
        if source.is_file() && name != "ca.key" {
            machine.copy_in(&source, &format!("/etc/sengi/keys/{name}"));
        }
    }
}

fn prepare(machine: &Machine) {
    machine.shell(&inline_code(PAGE, "chown")).ok();
    let options = inline_code(PAGE, "SENGI_OPTIONS").replace("HOST", "$HOST");
    let write_options = format!("cat >/etc/default/sengi <<END\n{options}\nEND");
    machine.shell(&write_options).ok();
}

fn start_master(machine: &Machine) {
    prepare(machine);
    machine.shell(&inline_code(PAGE, "systemctl enable")).ok();
}

fn start_worker(machine: &Machine) {
    prepare(machine);
    let edit = inline_code(PAGE, "systemctl edit");
    let typed = format!("[Service]\n{}\n", inline_code(PAGE, "User="));
    machine.write("/root/typed", typed);
    // It edits only on a terminal, which `script` gives it.
    let on_terminal = format!("EDITOR='cp /root/typed' script -ec '{edit}' /dev/null");
    machine.shell(&on_terminal).ok();
    let units = inline_code(PAGE, "sengi-datanode");
    machine
        .shell(&format!("systemctl enable --now {units}"))
        .ok();
}

fn wait_until_all_are_ready(hosts: &Hosts) {
    for (host, hostname) in HOSTNAMES.into_iter().enumerate() {
        let ports = if host < MASTERS {
            [8020, 8021]
        } else {
            [8022, 8023]
        };
        for port in ports {
            let url = format!("https://{}:{port}/readyz", Hosts::ip(host));
            wait_until(&format!("port {port} of {hostname} is ready"), || {
                let mut curl = hosts.command(host, "curl");
                curl.args(["--fail", "--max-time", "5", "--insecure"])
                    .args(["--noproxy", "*", &url]);
                curl.outcome().code == Some(0)
            });
        }
    }
}

/// The settings' folder is also where the test's operator and analyst work.
fn in_settings(machine: &Machine, script: &str) -> String {
    machine.shell(&format!("cd /etc/sengi\n{script}")).ok()
}

fn make_keys_and_settings(machines: &[Machine], script: &str) {
    let first = &machines[0];
    in_settings(first, script);
    for (host, machine) in machines.iter().enumerate().skip(1) {
        let mut keys = first.path("/etc/sengi/keys");
        if host >= MASTERS {
            keys = keys.join("workers").join(HOSTNAMES[host]);
        }
        distribute(first, machine, &keys);
    }
}

fn tasks_are_fenced_and_find_hadoop(machines: &[Machine], exports: &str) {
    let probe = "echo 'id -un; cat /proc/self/cgroup; hadoop fs -ls book.txt' >probe
        sengi run streaming -input book.txt -output seen -file probe -mapper probe -reducer NONE -Dmapred.map.tasks=1 >&2
        sengi fs -cat seen/part-00000";
    let seen = in_settings(&machines[0], &format!("{exports}\n{probe}"));
    assert!(seen.starts_with("sengi-task-"), "{seen}");
    assert!(seen.contains("/sengi-tasktracker.service/task-"), "{seen}");
    assert!(seen.contains(" book.txt"), "{seen}");
    for worker in &machines[MASTERS..] {
        let log = worker.shell("journalctl -u sengi-tasktracker").ok();
        assert!(log.contains("is up"), "{log}");
        assert!(!log.contains("not enforced"), "{log}");
    }
}

fn a_kill_and_a_reinstall_each_restart_the_namenode(master: &Machine) {
    let killed = master.shell(PID_OF_NAMENODE).ok();
    master.shell(&format!("kill -KILL {killed}")).ok();
    let mut restarted = String::new();
    wait_until("the NameNode runs again", || {
        restarted = master.shell(PID_OF_NAMENODE).ok();
        restarted != killed && restarted != "0\n"
    });
    install(master);
    let reinstalled = master.shell(PID_OF_NAMENODE).ok();
    assert!(reinstalled != restarted && reinstalled != "0\n");
}

fn a_purge_stops_the_daemons_and_leaves_the_data(worker: &Machine) {
    worker.shell("dpkg --purge sengi").ok();
    let active = worker.shell("systemctl list-units --state active").ok();
    assert!(!active.contains("sengi"), "{active}");
    let replicas = worker
        .shell("find /var/lib/sengi/datanode -name 'blk_*'")
        .ok();
    assert!(!replicas.is_empty());
}

#[test]
fn the_units_run_a_secure_cluster_and_start_it_again() {
    let folder = tempfile::tempdir().unwrap();
    let package = make_deb(folder.path());
    let hosts = Hosts::new(HOSTNAMES.len());
    let mut machines = Vec::new();
    for (host, hostname) in HOSTNAMES.into_iter().enumerate() {
        let mut machine = Machine::make(&hosts, host, hostname, "systemd");
        machine.copy_in(&package, "/root/sengi.deb");
        machine.boot();
        install(&machine);
        machines.push(machine);
    }
    let verify = "systemd-analyze verify --man=no /lib/systemd/system/sengi-*.service";
    machines[0].shell(verify).ok();

    let [
        make_keys,
        _masters,
        _workers,
        issue_token,
        client,
        _kubernetes,
    ] = blocks(PAGE, "sh").try_into().unwrap();
    make_keys_and_settings(&machines, &make_keys);
    machines[..MASTERS].iter().for_each(start_master);
    machines[MASTERS..].iter().for_each(start_worker);
    wait_until_all_are_ready(&hosts);

    let first = &machines[0];
    let book = data::text(1, 1 << 20);
    first.write("/etc/sengi/book.txt", &book);
    in_settings(first, &issue_token);
    in_settings(first, &client);
    let counts = std::fs::read(first.path("/etc/sengi/counts/part-r-00000")).unwrap();
    assert!(counts == data::word_counts(&book));
    let exports = client.lines().next().unwrap();
    tasks_are_fenced_and_find_hadoop(&machines, exports);

    a_kill_and_a_reinstall_each_restart_the_namenode(first);
    machines[1..].iter().for_each(install);
    wait_until_all_are_ready(&hosts);
    machines.iter_mut().for_each(Machine::switch_off);
    machines.iter_mut().for_each(Machine::boot);
    wait_until_all_are_ready(&hosts);
    let job = "sengi run wordcount book.txt again >&2; sengi fs -cat 'again/part-*'";
    let again = in_settings(&machines[0], &format!("{exports}\n{job}"));
    assert!(again.as_bytes() == counts);

    a_purge_stops_the_daemons_and_leaves_the_data(&machines[MASTERS]);
}
