//! Hadoop RPC, as real clients rarely send it.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};

use sengi_base::linux::account_name;
use sengi_integration::hadoop_rpc::{Client, OPENING};
use sengi_integration::{Cluster, data};
use sengi_proto::hadoop::{
    DeleteRequest, Empty, Flag, LocationsRequest, MkdirsRequest, Permission, RenameRequest,
};

fn mkdirs(path: &str) -> MkdirsRequest {
    MkdirsRequest {
        path: path.to_owned(),
        masked: Permission { mode: 0o755 },
        unmasked: None,
        create_parent: true,
    }
}

#[test]
fn many_calls_share_a_connection_and_errors_keep_it() {
    let cluster = Cluster::start("--nodes 1");
    let mut client = Client::connect(&cluster.address, &account_name(), 1);
    assert!(
        client
            .call::<Empty>(0, "createSymlink", &Empty {})
            .unwrap_err()
            .ends_with("RpcNoSuchMethodException")
    );
    assert!(
        client
            .call::<Flag>(1, "mkdirs", &mkdirs("/a/../../b"))
            .unwrap_err()
            .ends_with("IllegalArgumentException")
    );
    assert!(
        client
            .call::<Flag>(2, "mkdirs", &Flag { value: true })
            .unwrap_err()
            .ends_with("IllegalArgumentException")
    );
    client.stream.write_all(&client.frame(-4, &[])).unwrap();
    (10..1010).for_each(|call| client.send(call, "mkdirs", &mkdirs(&format!("/{call}"))));
    let mut answered: Vec<u32> = (0..1000)
        .filter_map(|_| client.receive::<Flag>())
        .filter(|it| it.1.value)
        .map(|it| it.0.call_id)
        .collect();
    answered.sort_unstable();
    assert_eq!(answered, Vec::from_iter(10..1010));
    assert_eq!(cluster.fs.list("/").unwrap().len(), 1000);
}

#[test]
fn a_retried_call_takes_effect_once_across_a_restart() {
    let cluster = Cluster::start("--nodes 1");
    let rename = RenameRequest {
        from: "/a".to_owned(),
        to: "/b".to_owned(),
        overwrite: None,
        move_to_trash: None,
    };
    let call = |number| {
        Client::connect(&cluster.address, &account_name(), 7)
            .call::<Flag>(number, "rename", &rename)
            .unwrap()
            .value
    };
    cluster.fs.create_dir("/a").unwrap();
    assert!(call(1));
    cluster.kill("namenode");
    cluster.restart();
    assert_eq!([call(1), call(2)], [true, false]);
}

#[test]
fn permissions_hold() {
    let cluster = Cluster::start("--nodes 1");
    cluster
        .fs
        .write("/secret", b"x")
        .and_then(|()| cluster.fs.set_mode("/secret", 0o600))
        .unwrap();
    let mut client = Client::connect(&cluster.address, "other", 1);
    let path = "/secret".to_owned();
    let refusals = [
        client.call::<Empty>(
            1,
            "getBlockLocations",
            &LocationsRequest {
                path: path.clone(),
                offset: 0,
                length: 1,
            },
        ),
        client.call(
            2,
            "delete",
            &DeleteRequest {
                path,
                recursive: false,
            },
        ),
        client.call(3, "mkdirs", &mkdirs("/mine")),
    ];
    refusals
        .into_iter()
        .for_each(|refusal| assert!(refusal.unwrap_err().ends_with("AccessControlException")));
}

#[test]
fn senseless_bytes_end_only_their_own_connection() {
    let cluster = Cluster::start("--nodes 1");
    let addresses: Vec<String> = cluster
        .daemons()
        .iter()
        .map(|it| it["address"].as_str().unwrap().to_owned())
        .collect();
    let openings: [&[u8]; 6] = [
        b"",
        OPENING,
        b"hrpc\x09\0\0\0\0\0\x20",
        b"\0\x1c\x50",
        b"\0\x1c\x51",
        b"\xf5\x01",
    ];
    let mut stalled = Vec::new();
    for (address, opening) in addresses
        .iter()
        .flat_map(|address| openings.map(|opening| (address, opening)))
    {
        let connect = || {
            TcpStream::connect(address)
                .inspect(|mut stream| stream.write_all(opening).unwrap())
                .unwrap()
        };
        stalled.push(connect());
        for seed in 0..10 {
            let mut stream = connect();
            let _ = stream
                .write_all(&data::random_bytes(seed, 1 << seed))
                .and_then(|()| stream.shutdown(Shutdown::Write));
            let _ = stream.read_to_end(&mut Vec::new());
        }
    }
    let mut greedy = Client::connect(&cluster.address, "other", 1);
    greedy.stream.write_all(&u32::MAX.to_be_bytes()).unwrap();
    assert!(
        greedy
            .receive::<Empty>()
            .unwrap()
            .0
            .error_message()
            .contains("over the limit")
    );
    assert!(greedy.receive::<Empty>().is_none());
    cluster.fs.write("/f", b"served").unwrap();
    assert_eq!(cluster.fs.read("/f").unwrap(), b"served");
    ["namenode", "datanode-1", "jobtracker", "tasktracker-1"]
        .iter()
        .for_each(|it| assert!(!cluster.log(it).contains("panicked")));
}
