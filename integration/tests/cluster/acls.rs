//! ACLs, extended attributes and groups. The real-client suite compares the commands with HDFS.

use sengi_client::{ErrorKind, FileSystem, Settings};
use sengi_dfs::Internals;
use sengi_integration::{Cluster, Run, manual};
use sengi_proto::xattrs::ListXattrsRequest;

use crate::store_input;

const MAPPING: &str = "hadoop.user.group.static.mapping.overrides";

fn as_user(cluster: &Cluster, user: &str) -> FileSystem {
    FileSystem::connect_as(&cluster.address, user, &Settings::default()).unwrap()
}

#[test]
fn a_default_acl_overrules_the_umask_for_files_folders_and_jobs() {
    let cluster =
        Cluster::start("--nodes 1 -Dfs.permissions.umask-mode=077 -Dfs.trash.interval=60");
    let fs = &cluster.fs;
    store_input(&cluster, 1);
    fs.create_dir("/team").unwrap();
    fs.modify_acl("/team", "user:ann:r-x,default:user:ann:rwx")
        .unwrap();
    fs.write("/team/made/file", b"shared").unwrap();
    assert_eq!(
        fs.acl("/team/made/file").unwrap(),
        "user::rw-,user:ann:rwx,group::---,mask::rw-,other::---"
    );
    cluster.sengi("run wordcount /in /team/out").ok();

    let ann = as_user(&cluster, "ann");
    for path in ["/team/made/file", "/team/out/part-r-00000"] {
        ann.read(path).unwrap();
        let refusal = as_user(&cluster, "bob").read(path).unwrap_err();
        assert_eq!(refusal.kind(), ErrorKind::PermissionDenied);
    }
    ann.write("/team/out/hers", b"").unwrap();

    // What is in the trash has lost the protection of the folders that it was in.
    fs.create_dir_all(".").unwrap();
    fs.modify_acl(".", "user:ann:r-x,default:user:ann:rwx")
        .unwrap();
    cluster.sengi("fs -rm /team/made/file").ok();
    let trash = fs.resolve(".Trash").unwrap();
    assert_eq!(
        ann.list(&trash).unwrap_err().kind(),
        ErrorKind::PermissionDenied
    );
}

#[test]
fn copies_carry_acls_and_attributes() {
    let cluster = Cluster::start("--nodes 1");
    let other = Cluster::start("--nodes 1");
    let fs = &cluster.fs;
    fs.write("/d/f", b"content").unwrap();
    fs.modify_acl("/d", "default:group:staff:r-x").unwrap();
    fs.modify_acl("/d/f", "user:ann:rw-").unwrap();
    for path in ["/d", "/d/f"] {
        fs.set_xattr(path, "user.origin", &[0, 255]).unwrap();
    }
    let describe = |fs: &FileSystem, top: &str| {
        ["", "/f"]
            .map(|name| format!("{top}{name}"))
            .map(|path| (fs.acl(&path).unwrap(), fs.xattrs(&path).unwrap()))
    };
    cluster.sengi("fs -cp -p /d /copy").ok();
    assert_eq!(describe(fs, "/copy"), describe(fs, "/d"));
    cluster.sengi("fs -cp -ptop /d /bare").ok();
    assert!(!fs.status("/bare/f").unwrap().has_acl && fs.xattrs("/bare/f").unwrap().is_empty());
    cluster.sengi("fs -get -p /d local").ok();

    let distcp = format!("distcp -update -p /d {}/copy", other.url());
    cluster.sengi(&distcp).ok();
    assert_eq!(describe(&other.fs, "/copy"), describe(fs, "/d"));
    cluster.sengi("fs -setfacl -R -b /d").ok();
    fs.remove_xattr("/d/f", "user.origin").unwrap();
    cluster.sengi(&distcp).ok();
    assert_eq!(describe(&other.fs, "/copy"), describe(fs, "/d"));
}

#[test]
fn a_snapshot_and_a_diff_show_a_user_no_more_than_the_folders_do() {
    let cluster = Cluster::start("--nodes 1");
    let fs = &cluster.fs;
    fs.write("/d/open", b"open").unwrap();
    fs.write("/d/private/secret", b"secret").unwrap();
    fs.write("/d/private/project/f", b"").unwrap();
    fs.set_mode("/d/private/project", 0o700).unwrap();
    fs.set_mode("/d/private", 0o700).unwrap();
    fs.allow_snapshots("/d").unwrap();
    fs.create_snapshot("/d", Some("s")).unwrap();
    fs.remove("/d/private/secret").unwrap();

    let ann = as_user(&cluster, "ann");
    let by_id = |path| format!("/.reserved/.inodes/{}", fs.status(path).unwrap().id);
    ann.read(&by_id("/d/.snapshot/s/open")).unwrap();
    let refusal = ann
        .read(&by_id("/d/.snapshot/s/private/project/f"))
        .unwrap_err()
        .to_string();
    assert!(refusal.contains("/d/.snapshot/s/private\""), "{refusal}");
    let path = "/d/private".to_owned();
    let mut refusals = vec![
        ann.cluster()
            .unwrap()
            .namenode()
            .call(ListXattrsRequest { path })
            .map(drop),
        ann.read("/d/.snapshot/s/private/secret").map(drop),
        ann.read(&by_id("/d/.snapshot/s/private/secret")).map(drop),
        ann.snapshot_diff("/d", "s", "").map(drop),
        ann.delete_snapshot("/d", "s"),
    ];
    fs.set_mode("/d", 0o700).unwrap();
    refusals.push(ann.read(&by_id("/d/.snapshot/s/open")).map(drop));
    for refusal in refusals {
        assert_eq!(refusal.unwrap_err().kind(), ErrorKind::PermissionDenied);
    }
}

#[test]
fn a_static_mapping_is_reloaded_and_holds_until_the_setting_changes() {
    let cluster = Cluster::start(&format!("--nodes 1 -D{MAPPING}=ann=staff,etl;bob="));
    cluster.fs.write("/f", b"for staff").unwrap();
    cluster
        .fs
        .set_acl("/f", "user::rw-,group::---,group:staff:r--,other::---")
        .unwrap();
    let readers = || ["ann", "bob"].map(|user| as_user(&cluster, user).read("/f").is_ok());
    assert_eq!(readers(), [true, false]);

    let refresh = format!("hdfs dfsadmin '-D{MAPPING}=bob=staff' -refreshUserToGroupsMappings");
    cluster
        .script(&format!("HADOOP_USER_NAME=bob {refresh}"))
        .refused(&["superuser"]);
    cluster.script(&refresh).ok();
    cluster
        .sengi("admin refresh-groups a=b=c")
        .refused(&["USER=GROUP"]);
    cluster.kill("namenode");
    cluster.restart();
    assert_eq!(readers(), [false, true]);
    assert_eq!(cluster.script("hdfs groups bob").ok(), "bob : staff\n");

    cluster.manage("stop").ok();
    cluster.manage(&format!("start -D{MAPPING}=ann=staff")).ok();
    assert_eq!(readers(), [true, false]);
}

#[test]
fn the_page_on_permissions_works() {
    let cluster = Cluster::start("--nodes 1");
    let printed = cluster
        .script(&manual::blocks("docs/permissions.md", "sh").concat())
        .ok();
    for expected in [
        "ann : staff etl",
        "default:group:staff:rwx",
        "user.source=\"crm\"",
        "500 G",
    ] {
        assert!(printed.contains(expected), "{printed}");
    }
}
