//! WebHDFS on the NameNode's port.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use rustix::process::Signal;
use sengi_base::linux::account_name;
use sengi_integration::http::{self, Reply};
use sengi_integration::{Cluster, Run, data, wait_until};
use serde_json::json;

use crate::connections::{
    allow_many_connections, has_been_closed, open_replicas, restart_with_few_descriptors,
};

fn line(user: &str, words: &str) -> String {
    format!(
        "{}&user.name={user}",
        words.replacen(' ', " /webhdfs/v1", 1)
    )
}

fn ask(cluster: &Cluster, words: &str, body: &[u8]) -> Reply {
    http::request(&cluster.address, &line(&account_name(), words), &[], body)
}

#[test]
fn a_file_goes_in_and_out_through_the_address_that_the_client_used() {
    let cluster = Cluster::start("-Ddfs.blocksize=1m");
    let content = data::random_bytes(1, 3 << 20);
    let first = line(
        &account_name(),
        "PUT /a+b/%C3%A9%20%25?op=create&Overwrite=True&permission=600&tempdir=x",
    );
    let redirect = http::request(&cluster.address, &first, &["Host: localhost:9"], b"");
    let target = redirect
        .header("location")
        .unwrap()
        .strip_prefix("http://localhost:9")
        .unwrap();
    assert_eq!(
        (
            redirect.status,
            http::request(&cluster.address, &format!("PUT {target}"), &[], &content).status
        ),
        (307, 201)
    );
    assert_eq!(cluster.fs.status("/a+b/é %").unwrap().mode, 0o600);
    assert_eq!(
        ask(
            &cluster,
            "PUT /a+b/%C3%A9%20%25?op=RENAME&destination=/x+y",
            b""
        )
        .json()["boolean"],
        true
    );
    assert_eq!(
        ask(&cluster, "POST /x%20y?op=APPEND&data=true", b"end").status,
        200
    );
    assert!(
        ask(&cluster, "GET /x%20y?op=OPEN&offset=5", b"").body == [&content[5..], b"end"].concat()
    );
    assert_eq!(
        ask(&cluster, "GET /x%20y?op=OPEN&offset=1048575&length=2", b"").body,
        content[1_048_575..][..2]
    );
    let blocks = ask(
        &cluster,
        "GET /x%20y?op=GETFILEBLOCKLOCATIONS&offset=1048576&length=1048577",
        b"",
    )
    .json();
    assert_eq!(
        blocks["BlockLocations"]["BlockLocation"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
    assert_eq!(
        ask(&cluster, "GET /x%20y?op=GET_BLOCK_LOCATIONS", b"").json()["LocatedBlocks"]["fileLength"],
        content.len() + 3
    );
}

#[test]
fn a_long_listing_is_whole() {
    let cluster = Cluster::start("--nodes 1");
    sengi_base::parallel::map((0..2100).collect(), 16, |it: u32| {
        cluster.fs.create_dir_all(&format!("/d/{it:04}")).unwrap()
    });
    let listing = ask(&cluster, "GET /d?op=LISTSTATUS", b"").json();
    let names = listing["FileStatuses"]["FileStatus"]
        .as_array()
        .unwrap()
        .iter()
        .map(|it| it["pathSuffix"].as_str().unwrap().parse().unwrap());
    assert_eq!(names.collect::<Vec<u32>>(), Vec::from_iter(0..2100));
    assert_eq!(
        ask(&cluster, "GET /d?op=LISTSTATUS_BATCH&startAfter=0099", b"").json()["DirectoryListing"]
            ["remainingEntries"],
        1000
    );
}

#[test]
fn refusals_have_hadoops_status_and_class() {
    let cluster = Cluster::start("--nodes 1");
    cluster
        .fs
        .write("/f", b"secret")
        .and_then(|()| cluster.fs.set_mode("/f", 0o600))
        .unwrap();
    for (words, status, class) in [
        ("GET /none?op=OPEN", 404, "FileNotFound"),
        ("GET /?op=OPEN", 404, "FileNotFound"),
        ("GET /f?op=OPEN", 403, "AccessControl"),
        ("POST /f?op=APPEND", 403, "AccessControl"),
        (
            "PUT /f?op=CREATE&overwrite=true&data=true",
            403,
            "AccessControl",
        ),
        ("DELETE /f?op=DELETE", 403, "AccessControl"),
        ("PUT /f?op=CREATE", 403, "FileAlreadyExists"),
        ("GET /f?op=DELETE", 400, "IllegalArgument"),
        ("GET /f?op=OPEN&offset=-1", 400, "IllegalArgument"),
        (
            "GET /%2e%2e/%2e%2e/etc/passwd?op=OPEN",
            400,
            "IllegalArgument",
        ),
        ("GET /%ff?op=OPEN", 400, "IllegalArgument"),
        ("GET /a%00?op=OPEN", 400, "IllegalArgument"),
    ] {
        let reply = http::request(&cluster.address, &line("other", words), &[], b"");
        assert_eq!(
            (reply.status, &reply.json()["RemoteException"]["exception"]),
            (status, &format!("{class}Exception").into()),
            "{words}"
        );
    }
    for header in [
        "Host: rebound.example",
        "Origin: http://other.example",
        "Origin: null",
    ] {
        assert_eq!(
            http::request(
                &cluster.address,
                &line(&account_name(), "GET /f?op=OPEN"),
                &[header],
                b""
            )
            .status,
            403
        );
    }
}

#[test]
fn a_broken_upload_leaves_the_old_file_and_nothing_else() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/old", b"kept").unwrap();
    for name in ["old", "new"] {
        let words = line(
            &account_name(),
            &format!("PUT /{name}?op=CREATE&overwrite=true&data=true"),
        );
        let mut stream = TcpStream::connect(&cluster.address).unwrap();
        stream
            .write_all(&http::encode(&cluster.address, &words, &[], &[0; 1 << 20])[..700_000])
            .unwrap();
        wait_until("the upload has begun", || {
            cluster.fs.list("/").unwrap().len() == 2
        });
        drop(stream);
        wait_until("it is undone", || cluster.fs.list("/").unwrap().len() == 1);
    }
    assert_eq!(cluster.fs.read("/old").unwrap(), b"kept");
}

/// Sends a request, and leaves its answer unread.
fn begin(cluster: &Cluster, line: &str) -> TcpStream {
    let mut stream = TcpStream::connect(&cluster.address).unwrap();
    stream
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    // The kernel would otherwise take much of a file on the client's behalf.
    rustix::net::sockopt::set_socket_recv_buffer_size(&stream, 64 << 10).unwrap();
    stream
        .write_all(&http::encode(&cluster.address, line, &[], b""))
        .unwrap();
    stream
}

/// More than the kernel's buffers between a DataNode and a client hold.
const LARGE: usize = 48 << 20;

#[test]
fn readers_and_uploaders_that_go_silent_are_cut_off() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.server.silence-limit=2s");
    cluster.fs.write("/f", &vec![7; LARGE]).unwrap();
    for target in [
        line(&account_name(), "GET /f?op=OPEN"),
        "GET /download?path=f".to_owned(),
    ] {
        let mut reader = begin(&cluster, &target);
        reader.read_exact(&mut [0; 1000]).unwrap();
        // A read would end the silence. A write fails once the other end is closed.
        wait_until("the NameNode has let go of the reader", || {
            reader.write(b"\n").is_err()
        });
    }

    let words = line(&account_name(), "PUT /upload?op=CREATE&data=true");
    let mut uploader = TcpStream::connect(&cluster.address).unwrap();
    uploader
        .write_all(&http::encode(&cluster.address, &words, &[], &[0; 1 << 20])[..700_000])
        .unwrap();
    wait_until("the upload has begun", || {
        cluster.fs.find("/upload").unwrap().is_some()
    });
    wait_until("it is undone", || {
        cluster.fs.find("/upload").unwrap().is_none()
    });
    wait_until("the NameNode has let go of the uploader", || {
        has_been_closed(&uploader)
    });
}

/// Writes a frame of HTTP/2.
fn send_frame(mut stream: &TcpStream, kind: u8, flags: u8, stream_id: u32, payload: &[u8]) {
    let length = (payload.len() as u32).to_be_bytes();
    stream
        .write_all(
            &[
                &length[1..],
                &[kind, flags],
                &stream_id.to_be_bytes(),
                payload,
            ]
            .concat(),
        )
        .unwrap();
}

/// Reads one, and returns its kind and flags.
fn receive_frame(mut stream: &TcpStream) -> (u8, u8) {
    let mut header = [0; 9];
    stream.read_exact(&mut header).unwrap();
    let length = u32::from_be_bytes([0, header[0], header[1], header[2]]);
    stream.read_exact(&mut vec![0; length as usize]).unwrap();
    (header[3], header[4])
}

#[test]
fn a_download_that_is_not_read_is_cut_off_though_its_connection_lives() {
    const DATA: u8 = 0;
    const HEADERS: u8 = 1;
    const RESET: u8 = 3;
    const SETTINGS: u8 = 4;
    const PING: u8 = 6;
    const WINDOW_UPDATE: u8 = 8;
    const END_STREAM: u8 = 1;
    const END_HEADERS: u8 = 4;
    let cluster = Cluster::start("--nodes 1 -Dsengi.server.silence-limit=2s");
    cluster.fs.write("/f", &vec![7; 8 << 20]).unwrap();
    // Returns the kind of the frame that ends the download.
    let download = |pauses: usize| {
        let mut browser = TcpStream::connect(&cluster.address).unwrap();
        browser
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
            .unwrap();
        send_frame(&browser, SETTINGS, 0, 0, b"");
        // GET, http, an authority and a path, as HPACK has them.
        send_frame(
            &browser,
            HEADERS,
            END_STREAM | END_HEADERS,
            1,
            b"\x82\x86\x01\x09localhost\x04\x10/download?path=f",
        );
        while receive_frame(&browser).0 != DATA {}

        // The first window of 64 KiB fills. A connection that says nothing shows when the limit has passed.
        for _ in 0..pauses {
            let silent = TcpStream::connect(&cluster.address).unwrap();
            wait_until("the limit has passed", || {
                send_frame(&browser, PING, 0, 0, &[0; 8]);
                has_been_closed(&silent)
            });
        }
        for stream_id in [0, 1] {
            send_frame(
                &browser,
                WINDOW_UPDATE,
                0,
                stream_id,
                &(1_u32 << 30).to_be_bytes(),
            );
        }
        loop {
            if let (kind @ RESET, _) | (kind @ DATA, END_STREAM) = receive_frame(&browser) {
                return kind;
            }
        }
    };
    assert_eq!(download(0), DATA);
    assert_eq!(download(2), RESET);
}

#[test]
fn stalled_readers_are_bounded_and_give_way_to_one_that_reads() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.server.silence-limit=1h");
    let content = vec![7; LARGE];
    cluster.fs.write("/f", &content).unwrap();
    // That allows 96 connections, and 48 transfers.
    restart_with_few_descriptors(&cluster, "namenode");
    let mut stalled = Vec::new();
    for _ in 0..52 {
        let mut reader = begin(&cluster, &line(&account_name(), "GET /f?op=OPEN"));
        reader.read_exact(&mut [0; 1000]).unwrap();
        stalled.push(reader);
    }
    assert!(ask(&cluster, "GET /f?op=OPEN", b"").body == content);
    let datanode = cluster.pids("datanode-1")[0];
    wait_until("the DataNode serves no more than the bound", || {
        open_replicas(datanode) <= 48
    });
}

#[test]
fn a_burst_of_web_requests_leaves_a_connection_for_their_own_calls() {
    allow_many_connections();
    let cluster = Cluster::start("--nodes 1");
    restart_with_few_descriptors(&cluster, "namenode");
    // They all get into the backlog ahead of the first call.
    cluster.signal("namenode", Signal::STOP);
    let status = line(&account_name(), "GET /?op=GETFILESTATUS");
    let burst: Vec<_> = (0..150).map(|_| begin(&cluster, &status)).collect();
    cluster.signal("namenode", Signal::CONT);
    let statuses: Vec<u16> = burst
        .into_iter()
        .map(|stream| Reply::read_from(stream).status)
        .collect();
    assert!(
        statuses.contains(&200) && statuses.iter().all(|status| [200, 503].contains(status)),
        "{statuses:?}"
    );
}

#[test]
fn web_requests_that_wait_leave_the_namenode_threads_of_its_own() {
    allow_many_connections();
    let cluster = Cluster::start("--nodes 1 -Ddfs.client.socket-timeout=1h");
    cluster.fs.write("/f", b"content").unwrap();
    let namenode = cluster.pids("namenode")[0];
    let threads = || {
        std::fs::read_dir(format!("/proc/{namenode}/task"))
            .unwrap()
            .count()
    };
    // Each takes a thread until the DataNode answers. The runtime has 512.
    cluster.signal("datanode-1", Signal::STOP);
    let checksum = line(&account_name(), "GET /f?op=GETFILECHECKSUM");
    let _waiting: Vec<_> = (0..550).map(|_| begin(&cluster, &checksum)).collect();
    wait_until("they have taken their share", || threads() >= 256);
    // The groups of a new user are looked up on such a thread.
    for user in ["first", "second", "third"] {
        cluster
            .sengi("fs -Dsengi.client.wait=1s -ls /")
            .env("HADOOP_USER_NAME", user)
            .ok();
    }
    assert!(threads() < 512);
}

/// Apache's shell covers the other operations on snapshots, ACLs and attributes, in the real-client suite.
#[test]
fn snapshots_quotas_and_attributes_have_hadoops_json() {
    let cluster = Cluster::start("--nodes 1");
    let get = |words: &str| ask(&cluster, &format!("GET /d?op={words}"), b"").json();
    cluster.fs.write("/d/f", b"bytes").unwrap();
    for change in [
        "ALLOWSNAPSHOT",
        "CREATESNAPSHOT&snapshotname=s",
        "SETQUOTA&namespacequota=2",
        "SETXATTR&xattr.name=user.a&xattr.value=0x6869&flag=CREATE",
        "SETXATTR&xattr.name=user.b&flag=CREATE",
        "SETXATTR&xattr.name=user.c&flag=CREATE",
    ] {
        let reply = ask(&cluster, &format!("PUT /d?op={change}"), b"");
        assert_eq!(reply.status, 200, "{change}: {}", reply.text());
    }
    cluster.fs.rename("/d/f", "/d/g").unwrap();

    let entries =
        &get("GETSNAPSHOTDIFF&oldsnapshotname=s&snapshotname=")["SnapshotDiffReport"]["diffList"];
    assert_eq!(
        entries[1],
        json!({"sourcePath": "f", "targetPath": "g", "type": "RENAME"})
    );
    assert_eq!(
        get("GETSNAPSHOTLIST")["SnapshotList"][0]["fullPath"],
        "/d/.snapshot/s"
    );
    let folder = &get("GETSNAPSHOTTABLEDIRECTORYLIST")["SnapshottableDirectoryList"][0];
    assert_eq!(folder["parentFullPath"], "/");
    assert_eq!(folder["dirStatus"]["snapshotEnabled"], true);
    assert_eq!(get("GETQUOTAUSAGE")["QuotaUsage"]["quota"], 2);
    assert_eq!(
        get("GETXATTRS&xattr.name=user.a&xattr.name=user.b"),
        json!({"XAttrs": [{"name": "user.a", "value": "\"hi\""}, {"name": "user.b", "value": null}]})
    );
    assert_eq!(
        get("LISTXATTRS")["XAttrNames"],
        r#"["user.a","user.b","user.c"]"#
    );
    for (words, exception) in [
        ("PUT /d/more?op=MKDIRS", "NSQuotaExceededException"),
        ("PUT /d?op=DISALLOWSNAPSHOT", "SnapshotException"),
        (
            "DELETE /d/.snapshot/s/f?op=DELETE",
            "SnapshotAccessControlException",
        ),
        (
            "GET /d?op=GETXATTRS&xattr.name=user.none",
            "XAttrNotFoundException",
        ),
    ] {
        let reply = ask(&cluster, words, b"");
        assert_eq!(reply.json()["RemoteException"]["exception"], exception);
        assert_eq!(reply.status, 403);
    }
}
