use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use sengi_base::Result;
use sengi_proto::datanode::change::Change;
use sengi_proto::datanode::{InitRecovery, RecoveryInfo};
use sengi_proto::fs::Block;
use sengi_proto::packet::{Packet, PacketHeader};
use sengi_proto::{BlockId, ChecksumKind, Stamp};
use tempfile::TempDir;

use super::files::meta_path;
use super::{DataFolders, Durability, LocalDisk};

type Store = super::Store<LocalDisk>;
type Writer = super::writer::Writer<LocalDisk>;

const ID: BlockId = BlockId(7);
const KIND: ChecksumKind = ChecksumKind::Crc32c;

fn open(folder: &TempDir) -> Store {
    let opened = DataFolders::open(folder.path(), &["data".to_owned()], 0).unwrap();
    let store = Store::load(opened.volumes).unwrap();
    store.check_invariants();
    store
}

fn block(stamp: u64, length: u64) -> Block {
    Block {
        id: ID,
        stamp: Stamp(stamp),
        length,
    }
}

fn content() -> Vec<u8> {
    let mut random = fastrand::Rng::with_seed(3);
    (0..5000).map(|_| random.u8(..)).collect()
}

fn write(writer: &mut Writer, range: std::ops::Range<usize>, kind: ChecksumKind) -> Result<()> {
    let header = PacketHeader::data(range.start as u64, 0, range.len());
    let mut packet = Packet {
        header,
        checksums: Vec::new(),
        data: content()[range].to_vec(),
    };
    kind.extend(&mut packet.checksums, &packet.data);
    writer.write(&packet, kind.into())
}

fn read(store: &Store) -> Vec<u8> {
    let replica = store.get(ID).unwrap();
    store.check_invariants();
    let state = replica.state();
    let files = replica.open_to_read().unwrap();
    files
        .read_verified(0..state.written.length, state.checksum_kind, state.written)
        .unwrap()
}

fn store_closed(store: &Store, length: usize) {
    let mut writer = store.create(block(1, 0), KIND).unwrap();
    write(&mut writer, 0..length, KIND).unwrap();
    writer.finalize(Durability::Synced).unwrap();
}

#[test]
fn resent_unaligned_and_differently_checksummed_packets_add_up() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let mut writer = store.create(block(1, 0), KIND).unwrap();
    for (range, kind) in [
        (0..700, KIND),
        (512..900, KIND),
        (900..1024, KIND),
        (0..512, KIND),
        (1024..3000, ChecksumKind::Crc32),
    ] {
        write(&mut writer, range, kind).unwrap();
    }
    assert!(write(&mut writer, 3001..3002, KIND).is_err());
    assert_eq!(read(&store), content()[..3000]);
    assert_eq!(read(&open(&folder)), content()[..3000]);
}

#[test]
fn an_append_of_which_only_some_writes_reach_the_disk_keeps_the_closed_bytes() {
    for (data_length, keeps_new_checksums, expected) in
        [(700, true, 700), (2000, false, 700), (1500, true, 1024)]
    {
        let folder = TempDir::new().unwrap();
        let store = open(&folder);
        store_closed(&store, 700);
        let path = store.get(ID).unwrap().path();
        let mut writer = store.reopen(block(1, 700), Stamp(2), 700..=700).unwrap();
        let meta_before = fs::read(meta_path(&path)).unwrap();
        write(&mut writer, 700..1024, KIND).unwrap();
        write(&mut writer, 1024..2000, KIND).unwrap();

        File::options()
            .write(true)
            .open(&path)
            .unwrap()
            .set_len(data_length)
            .unwrap();
        if !keeps_new_checksums {
            fs::write(meta_path(&path), meta_before).unwrap();
        }
        assert_eq!(read(&open(&folder)), content()[..expected]);
    }
}

#[test]
fn a_recovery_shuts_out_the_old_writer_and_cuts_inside_a_chunk() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    store_closed(&store, 3000);
    store
        .init_recovery(InitRecovery {
            copy_of: None,
            block: ID,
            recovery: Stamp(5),
        })
        .unwrap();
    assert!(store.reopen(block(1, 3000), Stamp(4), 0..=3000).is_err());
    store.finish_recovery(block(5, 777)).unwrap();
    let reopened = open(&folder);
    assert_eq!(read(&reopened), content()[..777]);
    assert_eq!(reopened.get(ID).unwrap().describe().block, block(5, 777));
}

#[test]
fn damage_is_remembered_and_the_files_are_kept() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    store_closed(&store, 3000);
    let replica = store.get(ID).unwrap();
    store.verify(&replica, drop);
    assert!(!replica.describe().damaged);
    File::options()
        .write(true)
        .open(replica.path())
        .unwrap()
        .write_all_at(&[!content()[2999]], 2999)
        .unwrap();
    store.verify(&replica, drop);
    assert!(open(&folder).get(ID).unwrap().describe().damaged);

    fs::write(meta_path(&replica.path()), b"rubbish").unwrap();
    assert!(open(&folder).get(ID).unwrap().describe().damaged);
    assert!(replica.path().exists());
}

#[test]
fn bytes_whose_sync_failed_are_not_vouched_for() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let volume = store.volumes().in_service().remove(0);
    volume.prepare_folder_of(ID).unwrap();
    // This takes writes and refuses syncs.
    std::os::unix::fs::symlink("/dev/null", volume.path_of(ID)).unwrap();
    let mut writer = store.create(block(1, 0), KIND).unwrap();
    write(&mut writer, 0..700, KIND).unwrap();
    let replica = store.get(ID).unwrap();
    replica.update(|state| state.visible = 700);
    assert!(writer.sync().is_err());
    assert_eq!(
        (replica.describe().block, replica.state().visible),
        (block(1, 0), 700)
    );
}

#[test]
fn a_replica_that_the_disk_refuses_is_not_taken_for_a_torn_one() {
    let folder = TempDir::new().unwrap();
    store_closed(&open(&folder), 700);
    let meta = meta_path(&open(&folder).get(ID).unwrap().path());
    let is_unsure = || {
        let store = open(&folder);
        let (_, report) = store.start_reporting();
        store
            .init_recovery(InitRecovery {
                copy_of: None,
                block: ID,
                recovery: Stamp(2),
            })
            .unwrap();
        matches!(
            report.take().unwrap()[..],
            [Change::RecoveryInfo(RecoveryInfo { unsure: true, .. })]
        )
    };
    fs::write(&meta, "torn").unwrap();
    assert!(!is_unsure());
    fs::remove_file(&meta)
        .and_then(|()| std::os::unix::fs::symlink(&meta, &meta))
        .unwrap();
    assert!(is_unsure());
}

#[test]
fn a_delete_that_comes_while_a_copy_is_installed_is_carried_out() {
    for has_old_replica in [false, true] {
        let folder = TempDir::new().unwrap();
        let store = open(&folder);
        if has_old_replica {
            store_closed(&store, 700);
        }
        let (mut writer, temporary) = store.create_temporary(block(2, 900), KIND).unwrap();
        write(&mut writer, 0..900, KIND).unwrap();
        writer.finalize(Durability::Synced).unwrap();
        let (_, report) = store.start_reporting();

        let copy = writer.replica();
        let old = store.begin_install(copy).unwrap();
        assert!(store.invalidate(ID).is_none());
        assert!(store.finish_install(copy, old, &temporary).is_err());

        store.report(copy);
        assert_eq!(report.take().unwrap(), [Change::Removed(ID)]);
        assert!(store.is_empty() && open(&folder).is_empty());
    }
}

#[test]
fn a_replica_whose_sync_failed_is_cut_back_for_the_next_start() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    let volume = store.volumes().in_service().remove(0);
    volume.prepare_folder_of(ID).unwrap();
    // The checksums' sync is the one that fails, so that the data is in a real file.
    std::os::unix::fs::symlink("/dev/null", meta_path(&volume.path_of(ID))).unwrap();
    let mut writer = store.create(block(1, 0), KIND).unwrap();
    let data = vec![7; 100_000];
    let mut packet = Packet {
        header: PacketHeader::data(0, 0, data.len()),
        checksums: Vec::new(),
        data,
    };
    KIND.extend(&mut packet.checksums, &packet.data);
    writer.write(&packet, KIND.into()).unwrap();
    let stored_length = || fs::metadata(volume.path_of(ID)).unwrap().len();
    assert_eq!(stored_length(), 100_000);

    assert!(writer.sync().is_err());
    assert_eq!(stored_length(), 0);
}

#[test]
fn a_creation_is_tried_again_only_under_a_later_stamp_and_before_any_byte() {
    let folder = TempDir::new().unwrap();
    let store = open(&folder);
    drop(store.create_or_take_over(block(1, 0), KIND).unwrap());
    assert!(store.create_or_take_over(block(1, 0), KIND).is_err());
    let mut writer = store.create_or_take_over(block(2, 0), KIND).unwrap();
    write(&mut writer, 0..700, KIND).unwrap();
    writer.finalize(Durability::Synced).unwrap();
    drop(writer);
    assert!(store.create_or_take_over(block(3, 0), KIND).is_err());
    assert_eq!(store.get(ID).unwrap().state().stamp, Stamp(2));
    assert_eq!(read(&store), content()[..700]);
}
