//! A large namespace, and DataNodes that only report replicas and hold no bytes.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use sengi_base::clock::Now;
use sengi_base::linux::account_name;
use sengi_client::Settings;
use sengi_namenode::fs::{opening, writes};
use sengi_namenode::stored::{Ownership, State, write_checkpoint};
use sengi_namenode::{Config, Leader, User};
use sengi_net::rpc::{self, Connection};
use sengi_net::security::{Credentials, Security};
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{self, Heartbeat, Registration};
use sengi_proto::fs::{self};
use sengi_proto::{NodeId, PROTOCOL_VERSION};

/// Not the superuser, whose deletions need no check.
pub const OWNER: &str = "owner";
const REPORT_BATCH: usize = 10_000;

pub fn user(name: &str) -> User {
    User {
        name: name.to_owned(),
        groups: Default::default(),
        call: None,
    }
}

fn registration(number: u64) -> Registration {
    let name = format!("node-{number}");
    let node = fs::Node {
        id: NodeId(number),
        name: name.clone(),
        rack: "/rack".to_owned(),
        address: name,
    };
    Registration {
        node,
        protocol: PROTOCOL_VERSION,
        ..Default::default()
    }
}

fn heartbeat(blocks: &[fs::Block]) -> Heartbeat {
    let stored = |&block| {
        Change::Stored(datanode::Replica {
            block,
            finalized: true,
            damaged: false,
        })
    };
    Heartbeat {
        space: fs::Space {
            capacity: 1 << 50,
            free: 1 << 50,
            ..Default::default()
        },
        changes: blocks
            .iter()
            .map(|block| datanode::Change {
                change: Some(stored(block)),
            })
            .collect(),
        ..Default::default()
    }
}

pub fn write_file(leader: &mut Leader, path: String, count: usize, blocks: &mut Vec<fs::Block>) {
    let owner = user(OWNER);
    let holder = "bench".to_owned();
    let request = fs::CreateRequest {
        path,
        holder: holder.clone(),
        mode: 0o644,
        parents: true,
        replication: 1,
        block_size: 512,
        ..Default::default()
    };
    let lease = fs::Lease {
        file: opening::create(leader, &owner, request).unwrap().id,
        holder,
    };
    let mut last = None;
    for _ in 0..count {
        let request = fs::AddBlockRequest {
            lease: lease.clone(),
            previous: last,
            ..Default::default()
        };
        last = Some(fs::Block {
            length: 512,
            ..writes::add_block(leader, &owner, request).unwrap().block
        });
        blocks.extend(last);
    }
    writes::complete(leader, &owner, fs::CompleteRequest { lease, last }).unwrap();
    leader.drain_edits().for_each(drop);
}

/// Fills a NameNode's folder through its leader, which is far quicker than through its port.
/// It has the nodes 1 and 2. Returns all blocks.
pub fn make_namespace(
    folder: &Path,
    fill: impl FnOnce(&mut Leader, &mut Vec<fs::Block>),
) -> Vec<fs::Block> {
    let superuser = user(&account_name());
    let ownership = Ownership {
        owner: account_name().into(),
        group: "supergroup".into(),
    };
    let namespace = State::new("bench".to_owned(), &ownership, 0).unwrap();
    let mut leader = Leader::new(
        namespace,
        Config::new(&Settings::default(), account_name(), Security::Open),
        1,
    );
    leader.set_time(Now {
        wall_ms: sengi_base::clock::wall_ms(),
        uptime: Duration::ZERO,
    });
    for number in [1, 2] {
        let session = leader.register(&superuser, registration(number)).unwrap();
        leader
            .heartbeat(
                session,
                Heartbeat {
                    ends_full_report: true,
                    ..heartbeat(&[])
                },
            )
            .unwrap();
    }
    let mut blocks = Vec::new();
    fill(&mut leader, &mut blocks);
    let backup = folder.join("backup");
    let file = std::fs::File::create(&backup).unwrap();
    write_checkpoint(
        &mut std::io::BufWriter::new(file),
        leader.state(),
        &Default::default(),
    )
    .unwrap();
    sengi_namenode::lock_home(folder)
        .unwrap()
        .restore(&backup)
        .unwrap();
    blocks
}

/// Plays a DataNode with all the blocks, until the flag that it returns is set.
pub fn start_datanode(address: &str, number: u64, blocks: Arc<[fs::Block]>) -> Arc<AtomicBool> {
    let namenode = Connection::new("NameNode", address, Credentials::default()).unwrap();
    let must_stop = Arc::new(AtomicBool::new(false));
    let flag = must_stop.clone();
    let opening = Heartbeat {
        registration: Some(registration(number)),
        ..heartbeat(&[])
    };
    let mut link = rpc::block_on(namenode.open(opening)).unwrap();
    let sender = link.sender();
    std::thread::spawn(move || while rpc::block_on(link.receive()).is_ok() {});
    std::thread::spawn(move || {
        for batch in blocks.chunks(REPORT_BATCH) {
            rpc::block_on(sender.send(heartbeat(batch))).unwrap();
        }
        let mut next = Heartbeat {
            ends_full_report: true,
            ..heartbeat(&[])
        };
        while !must_stop.load(Ordering::Relaxed) && rpc::block_on(sender.send(next)).is_ok() {
            next = heartbeat(&[]);
            std::thread::sleep(Duration::from_millis(500));
        }
    });
    flag
}
