//! A folder of format version 1 keeps its names when the power fails at any write of its migration or
//! its rollback.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use sengi_base::Result;
use sengi_integration::{Run, repository};
use sengi_namenode::Home;
use sengi_server::disk::{Access, Disk, DiskFile};

use super::disk::{FakeDisk, ROOT};

const ADDRESS: &str = "localhost:8020";
const SEEDS: u64 = 8;

fn unpack_fixture() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let mut tar = Command::new("tar");
    tar.arg("xzf")
        .arg(repository().join("integration/fixtures/version-1.tar.gz"))
        .current_dir(&folder)
        .ok();
    folder
}

fn disk_with(folder: &Path) -> FakeDisk {
    let disk = FakeDisk::default();
    for entry in std::fs::read_dir(folder).unwrap() {
        let entry = entry.unwrap();
        let path = Path::new(ROOT).join(entry.file_name());
        let file = disk.open(&path, Access::Create).unwrap();
        file.write_all_at(&std::fs::read(entry.path()).unwrap(), 0)
            .unwrap();
        file.sync_data().unwrap();
    }
    disk.sync_folder(Path::new(ROOT)).unwrap();
    disk
}

fn home_on(disk: &FakeDisk) -> Home<FakeDisk> {
    Home::new(disk.clone(), Path::new(ROOT))
}

/// The records of the state that a NameNode would start with.
fn start(disk: &FakeDisk) -> BTreeSet<Vec<u8>> {
    let home = home_on(disk);
    assert!(home.prepare(ADDRESS).unwrap());
    let state = home.current().open().unwrap().committed.unwrap().state;
    let encode = |record| postcard::to_stdvec(&record).unwrap();
    state.records().map(encode).collect()
}

/// Cuts the power at each write of `work` in turn, and checks what is left.
fn cut_everywhere(
    make_disk: impl Fn() -> FakeDisk,
    work: impl Fn(&Home<FakeDisk>) -> Result<()>,
    check: impl Fn(&FakeDisk),
) {
    for writes in 0.. {
        for seed in 0..SEEDS {
            let disk = make_disk();
            disk.cut_power_after(writes);
            let outcome = work(&home_on(&disk));
            if !disk.is_off() {
                outcome.unwrap();
                assert!(writes > 5, "the work was not interrupted");
                return;
            }
            // The first seed is a kill, which loses nothing.
            if seed > 0 {
                disk.lose_unsynced(&mut Rng::with_seed(writes * SEEDS + seed));
            }
            disk.power_on();
            check(&disk);
        }
    }
}

#[test]
fn a_migration_survives_a_cut_at_any_write() {
    let fixture = unpack_fixture();
    let old_disk = || disk_with(&fixture.path().join("namenode"));
    let expected = start(&old_disk());
    cut_everywhere(
        old_disk,
        |home| home.prepare(ADDRESS).map(drop),
        |disk| assert!(start(disk) == expected),
    );
}

#[test]
fn a_rollback_survives_a_cut_at_any_write() {
    let fixture = unpack_fixture();
    let migrated_disk = || {
        let disk = disk_with(&fixture.path().join("namenode"));
        start(&disk);
        disk
    };
    let undisturbed = migrated_disk();
    home_on(&undisturbed).roll_back().unwrap();
    let expected = start(&undisturbed);
    cut_everywhere(
        migrated_disk,
        |home| home.roll_back().map(drop),
        |disk| {
            home_on(disk).roll_back().unwrap();
            assert!(start(disk) == expected);
        },
    );
}
