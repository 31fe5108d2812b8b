//! How long one caller waits while the NameNode does its largest pieces of work, with ten million
//! files of one block each. The NameNode is a real process. Its DataNodes only report replicas, and
//! hold no bytes.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sengi_base::linux::account_name;
use sengi_client::{FileSystem, Settings};
use sengi_dfs::Internals;
use sengi_integration::hadoop_rpc::Client;
use sengi_integration::{Run, http, own_loopback_address, sengi, wait_until};
use sengi_namenode::{Leader, admin};
use sengi_proto::fs::{self, NodeState};
use sengi_proto::{FILE_BLOCK_LIMIT, hadoop};

use crate::figures::{Figure, compare, seconds, settle};
use crate::synthetic::{OWNER, make_namespace, start_datanode, user, write_file};

const FILES: usize = 10_000_000;
const FOLDERS: usize = 10;
const LIMIT_MS: f64 = 50.0;

/// `node-1` is being decommissioned.
fn fill(leader: &mut Leader, blocks: &mut Vec<fs::Block>) {
    admin::decommission(
        leader,
        &user(&account_name()),
        fs::DecommissionRequest {
            node: "node-1".to_owned(),
            cancel: false,
        },
    )
    .unwrap();
    write_file(
        leader,
        "/tmp/tree/large/file".to_owned(),
        FILE_BLOCK_LIMIT,
        blocks,
    );
    for number in 0..FILES {
        let name = (number as u32).wrapping_mul(0x9e37_79b9);
        write_file(
            leader,
            format!("/tmp/tree/{}/file-{name:010}", number % FOLDERS),
            1,
            blocks,
        );
    }
}

/// Prints the longest that a `stat` or a `/healthz` took while the work was under way.
fn measure(work: &str, address: &str, run: impl FnOnce() + Send) {
    let fs = FileSystem::connect_as(address, OWNER, &Settings::default()).unwrap();
    let longest = std::thread::scope(|scope| {
        let working = scope.spawn(run);
        let mut longest = 0f64;
        while !working.is_finished() {
            longest = longest.max(seconds(|| fs.status("/").unwrap()));
            longest = longest.max(seconds(|| http::request(address, "GET /healthz", &[], b"")));
            std::thread::sleep(Duration::from_millis(2));
        }
        longest
    });
    compare(
        &format!("Longest wait during {work}"),
        Figure::of(" ms", [longest * 1e3]),
        "The limit",
        Figure::of(" ms", [LIMIT_MS]),
    );
}

pub fn stalls() {
    let folder = tempfile::tempdir().unwrap();
    let blocks: Arc<[fs::Block]> = make_namespace(folder.path(), fill).into();
    settle();
    let host = own_loopback_address();
    let address = &format!("{host}:8020");
    let _namenode = sengi([
        "namenode",
        "-Dsengi.node.timeout=20s",
        "--bind",
        &host,
        "--dir",
    ])
    .arg(folder.path())
    .start();
    wait_until("the NameNode answers", || {
        FileSystem::connect_as(address, OWNER, &Settings::default()).is_ok()
    });
    let fs = &FileSystem::connect_as(address, OWNER, &Settings::default()).unwrap();
    let report = || {
        fs.cluster()
            .unwrap()
            .namenode()
            .call(fs::ReportRequest {})
            .unwrap()
    };
    let connected = || {
        fs.cluster()
            .unwrap()
            .namenode()
            .call(fs::DescribeRequest {})
            .unwrap()
            .connected_nodes
            .len()
    };

    let [first, _second] = [1, 2].map(|number| start_datanode(address, number, blocks.clone()));
    measure("two full block reports", address, || {
        wait_until("both nodes have reported", || connected() == 2);
        wait_until("all blocks are reviewed", || report().missing == 0);
    });
    measure("a content summary", address, || {
        assert_eq!(fs.summarize("/").unwrap().files as usize, FILES + 1)
    });
    measure("a scrape with a drained node", address, || {
        let metrics = http::request(address, "GET /metrics", &[], b"").text();
        assert!(
            metrics.contains("sengi_datanodes{state=\"decommissioned\"} 1"),
            "{metrics}"
        );
    });
    measure(
        "Hadoop's listing of a file of 100,000 blocks",
        address,
        || {
            let request = hadoop::ListingRequest {
                path: "/tmp/tree/large".to_owned(),
                start_after: String::new(),
                need_location: true,
            };
            let reply: hadoop::ListingReply = Client::connect(address, OWNER, 1)
                .call(1, "getListing", &request)
                .unwrap();
            assert_eq!(
                reply.listing.unwrap().entries[0]
                    .locations
                    .as_ref()
                    .unwrap()
                    .blocks
                    .len(),
                FILE_BLOCK_LIMIT
            );
        },
    );
    measure("a node's death", address, || {
        first.store(true, Ordering::Relaxed);
        wait_until("its replicas are forgotten", || {
            report().nodes[0].state() == NodeState::Dead
        });
    });
    // Half of the files are deleted under a snapshot, and the others plainly.
    let superuser =
        &FileSystem::connect_as(address, &account_name(), &Settings::default()).unwrap();
    superuser.allow_snapshots("/tmp/tree").unwrap();
    let making = [0, 1, 2, 3, 4].map(|number| {
        seconds(|| {
            fs.create_snapshot("/tmp/tree", Some(&number.to_string()))
                .unwrap()
        }) * 1e3
    });
    compare(
        "A snapshot of all files",
        Figure::of(" ms", making),
        "The limit",
        Figure::of(" ms", [LIMIT_MS]),
    );
    measure(
        "the deletion of snapshots that hold nothing of their own",
        address,
        || {
            for number in 1..5 {
                fs.delete_snapshot("/tmp/tree", &number.to_string())
                    .unwrap();
            }
        },
    );
    let half = FILES as u64 / 2;
    measure("a recursive delete under a snapshot", address, || {
        for folder in 0..FOLDERS / 2 {
            let inodes = report().inodes;
            fs.remove_all(&format!("/tmp/tree/{folder}")).unwrap();
            wait_until("only the snapshot has it", || {
                report().inodes < inodes - (FILES / FOLDERS) as u64
            });
        }
    });
    measure(
        "the deletion of a snapshot with the last of 5 million files",
        address,
        || {
            let blocks = report().blocks;
            fs.delete_snapshot("/tmp/tree", "0").unwrap();
            for left in (0..10).rev() {
                wait_until("a further tenth is freed", || {
                    report().blocks <= blocks - half + half * left / 10
                });
            }
        },
    );
    measure("a recursive delete", address, || {
        fs.remove_all("/tmp/tree").unwrap();
        wait_until("all is freed", || report().blocks == 0);
    });
}
