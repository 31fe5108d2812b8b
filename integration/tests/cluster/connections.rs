//! Clients that connect and then say nothing cost a daemon neither its descriptors nor its other clients.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use rustix::process::{Pid, Resource, Rlimit, getrlimit, prlimit, setrlimit};
use sengi_base::linux::account_name;
use sengi_integration::hadoop_rpc::{self, Client};
use sengi_integration::{Cluster, Run, wait_until};
use sengi_proto::hadoop::{Flag, MkdirsRequest, Permission};

use crate::store_input;

const FEW_DESCRIPTORS: usize = 256;

/// How a client of each protocol begins. The daemon then waits for more.
const OPENINGS: [&[u8]; 7] = [
    b"",
    b"GET /healthz HTTP/1.1\r\n",
    b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n",
    b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0",
    hadoop_rpc::OPENING,
    b"\0\x1c\x51",
    b"\xf5",
];

/// Lets this process have more than the usual 1,024 descriptors.
pub fn allow_many_connections() {
    let limit = getrlimit(Resource::Nofile);
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: limit.maximum,
            ..limit
        },
    )
    .unwrap();
}

pub fn restart_with_few_descriptors(cluster: &Cluster, daemons: &str) {
    cluster.manage(&format!("stop {daemons}")).ok();
    cluster
        .script(&format!(
            "ulimit -n {FEW_DESCRIPTORS}; sengi cluster start --dir \"$0\""
        ))
        .ok();
}

pub fn open_replicas(datanode: u32) -> usize {
    let descriptors = std::fs::read_dir(format!("/proc/{datanode}/fd"))
        .unwrap()
        .flatten();
    let files = descriptors.filter_map(|descriptor| descriptor.path().read_link().ok());
    files
        .filter(|file| file.extension().is_some_and(|it| it == "meta"))
        .count()
}

fn connect(address: &str, opening: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(opening).unwrap();
    stream
}

pub fn has_been_closed(mut stream: &TcpStream) -> bool {
    stream.set_nonblocking(true).unwrap();
    !stream
        .read_to_end(&mut Vec::new())
        .is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

fn addresses(cluster: &Cluster) -> Vec<String> {
    cluster
        .daemons()
        .iter()
        .map(|daemon| daemon["address"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
fn a_crowd_of_idle_connections_stops_no_daemon_and_shuts_out_nobody() {
    allow_many_connections();
    let cluster = Cluster::start(
        "--nodes 1 -Ddfs.namenode.checkpoint.txns=20 -Dsengi.server.silence-limit=1h",
    );
    restart_with_few_descriptors(&cluster, "");
    let pids = cluster.pids("*");
    let mut paused_writer = cluster.fs.create("/paused").unwrap();
    paused_writer
        .write_all(b"before")
        .and_then(|()| paused_writer.flush())
        .unwrap();

    let mut crowd = Vec::new();
    for address in addresses(&cluster) {
        crowd.extend(
            OPENINGS
                .iter()
                .cycle()
                .take(400)
                .map(|opening| connect(&address, opening)),
        );
    }
    let newcomer = cluster.connect("");
    for number in 0..60 {
        newcomer.create_dir(&format!("/{number}")).unwrap();
    }
    let counts = store_input(&cluster, 2);
    cluster.sengi("run wordcount /in /out").ok();
    assert_eq!(cluster.parts("/out"), [counts]);
    paused_writer.write_all(b" and after").unwrap();
    paused_writer.close().unwrap();

    wait_until("there is a checkpoint", || {
        cluster.log("namenode").contains("wrote a checkpoint")
    });
    assert_eq!(cluster.pids("*"), pids);
    for daemon in ["namenode", "jobtracker", "datanode-1", "tasktracker-1"] {
        assert!(
            !cluster.log(daemon).contains("Too many open files"),
            "{daemon}"
        );
    }
    cluster.kill("datanode-1");
    cluster.restart();
    assert_eq!(cluster.fs.read("/paused").unwrap(), b"before and after");
}

#[test]
fn a_resting_hadoop_client_keeps_its_connection_until_the_place_is_needed() {
    allow_many_connections();
    let cluster = Cluster::start("--nodes 1 -Dsengi.server.silence-limit=2s");
    restart_with_few_descriptors(&cluster, "namenode");
    let mkdirs = MkdirsRequest {
        unmasked: None,
        path: "/d".to_owned(),
        masked: Permission { mode: 0o755 },
        create_parent: true,
    };
    let mut client = Client::connect(&cluster.address, &account_name(), 1);
    assert!(client.call::<Flag>(1, "mkdirs", &mkdirs).is_ok());
    let silent = connect(&cluster.address, b"");
    wait_until("the limit has passed", || has_been_closed(&silent));
    assert!(client.call::<Flag>(2, "mkdirs", &mkdirs).is_ok());

    let _crowd: Vec<_> = (0..FEW_DESCRIPTORS)
        .map(|_| Client::connect(&cluster.address, "other", 2))
        .collect();
    wait_until("the longest idle is dropped", || {
        has_been_closed(&client.stream)
    });
    cluster.sengi("fs -ls /d").ok();
}

#[test]
fn silent_connections_of_every_protocol_are_closed_and_those_that_wait_for_the_daemon_are_not() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.server.silence-limit=3s");
    // Its lease is a call that the NameNode holds for longer than the limit.
    let holder = cluster.connect("");
    let mut writer = holder.create("/open").unwrap();
    for _round in 0..2 {
        let mut silent = Vec::new();
        for address in addresses(&cluster) {
            silent.extend(OPENINGS.map(|opening| connect(&address, opening)));
        }
        wait_until("all are closed", || silent.iter().all(has_been_closed));
    }
    writer.write_all(b"content").unwrap();
    writer.close().unwrap();
    // This client's connection was idle, and it makes another.
    assert_eq!(cluster.fs.read("/open").unwrap(), b"content");
    assert_eq!(
        cluster
            .log("datanode-1")
            .matches("registered with the NameNode")
            .count(),
        1
    );
}

#[test]
fn the_journal_waits_out_a_lack_of_descriptors() {
    let cluster = Cluster::start("--nodes 1 -Ddfs.namenode.checkpoint.txns=20");
    cluster.fs.create_dir("/first").unwrap();
    let namenode = cluster.pids("namenode")[0];
    let pid = Pid::from_raw(namenode as i32);
    let usual = prlimit(
        pid,
        Resource::Nofile,
        Rlimit {
            current: Some(0),
            ..getrlimit(Resource::Nofile)
        },
    )
    .unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..30).for_each(|number| {
                cluster
                    .fs
                    .create_dir(&format!("/{number}"))
                    .map(drop)
                    .unwrap()
            })
        });
        wait_until("the journal cannot roll", || {
            cluster.log("namenode").contains("Too many open files")
        });
        prlimit(pid, Resource::Nofile, usual).unwrap();
    });
    assert_eq!(cluster.pids("namenode"), [namenode]);
    cluster.kill("namenode");
    cluster.restart();
    assert_eq!(cluster.fs.list("/").unwrap().len(), 31);
}

#[test]
fn clients_that_wait_for_a_job_leave_room_for_its_reducer() {
    allow_many_connections();
    let cluster = Cluster::start("--nodes 1 -Dmapreduce.job.reduce.slowstart.completedmaps=1");
    restart_with_few_descriptors(&cluster, "jobtracker");
    store_input(&cluster, 1);
    let gate = cluster.local("gate");
    let options = format!(
        "/in /out -Dmapreduce.reduce.maxattempts=1 -Dtest.map.*.*=wait-for:{}",
        gate.display()
    );
    let client = crate::troubled(&cluster, &options).start();
    let id = cluster.job(1).id();
    let jobtracker = cluster.pids("jobtracker")[0];
    let before = sengi_base::linux::open_descriptors(jobtracker);
    std::thread::scope(|scope| {
        for _ in 0..FEW_DESCRIPTORS / 2 {
            scope.spawn(|| {
                sengi_client::Jobs::of(&cluster.fs)
                    .unwrap()
                    .get(&id)
                    .unwrap()
                    .wait()
                    .unwrap()
            });
        }
        wait_until("they have every place", || {
            sengi_base::linux::open_descriptors(jobtracker) >= before + 90
        });
        std::fs::write(gate, "").unwrap();
    });
    client.finish().succeeded();
}
