//! The file shell. The suite with real peers compares it with Hadoop's, line by line.

use std::io::{BufRead, Read, Write};
use std::os::unix::fs::symlink;
use std::process::Stdio;

use rustix::process::Signal;
use rustix::pty;
use sengi_integration::data::random_bytes;
use sengi_integration::manual::inline_code;
use sengi_integration::{Cluster, Run, sengi, wait_until};

#[test]
fn a_tree_with_odd_names_goes_in_and_comes_back() {
    let cluster = Cluster::start("-Ddfs.blocksize=64k");
    let names = [
        "a b",
        "12:30",
        "100%25",
        "c++",
        "日本語",
        "[x]",
        "-dash",
        "deep/er/file",
    ];
    std::fs::create_dir_all(cluster.local("tree/deep/er")).unwrap();
    for (seed, name) in names.iter().enumerate() {
        std::fs::write(
            cluster.local("tree").join(name),
            random_bytes(seed as u64, seed * 30_000),
        )
        .unwrap();
    }
    cluster.sengi("fs -put tree").ok();
    cluster.sengi("fs -cp tree /copy").ok();
    cluster.sengi("fs -mv /copy/* /tmp").ok();
    cluster.sengi("fs -get /tmp back").ok();
    for (seed, name) in names.iter().enumerate() {
        let expected = random_bytes(seed as u64, seed * 30_000);
        assert!(
            std::fs::read(cluster.local("back").join(name)).unwrap() == expected,
            "{name}"
        );
        assert!(
            cluster
                .sengi("fs -cat")
                .arg(format!("tree/{name}"))
                .outcome()
                .succeeded()
                .stdout
                == expected,
            "{name}"
        );
    }
    assert_eq!(
        cluster.sengi("fs -ls -C tree/{c,d}*").ok(),
        "tree/c++\ntree/deep/er\n"
    );
    assert_eq!(
        cluster.sengi("fs -rm -r /tmp/deep tree").ok(),
        "Deleted /tmp/deep\nDeleted tree\n"
    );
}

#[test]
fn one_bad_path_fails_the_command_and_not_the_others() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/f", b"content").unwrap();
    let outcome = cluster
        .sengi("fs -cat /missing /f")
        .refused(&["cat: `/missing': No such file or directory"]);
    assert_eq!(
        (outcome.code, outcome.text().as_str()),
        (Some(1), "content")
    );
    for words in ["fs -cat", "fs -ls -z", "fs -nonsense", "fs -chmod 99 /f"] {
        assert_eq!(cluster.sengi(words).refused(&[]).code, Some(255), "{words}");
    }
}

#[test]
fn options_that_sengi_lacks_are_refused_by_name() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/f", b"").unwrap();
    for (words, cause) in [
        ("-ls -e", "Illegal option -e"),
        ("-count -t", "Illegal option -t"),
        ("-count -e", "Illegal option -e"),
        ("-count -s", "Illegal option -s"),
        ("-setfattr -n raw.a -v 1", "permission for xattr: raw.a"),
    ] {
        cluster.sengi(&format!("fs {words} /f")).refused(&[cause]);
    }
}

#[test]
fn help_and_usage_describe_each_command_that_the_manual_lists() {
    let help = sengi(["fs", "-help"]).ok();
    let commands = inline_code("docs/shell.md", "appendToFile");
    for command in commands.split_whitespace() {
        let usage = sengi(["fs", "-usage", command]).ok();
        let synopsis = usage.strip_prefix("Usage: sengi fs ").unwrap();
        let first_word = synopsis.split_whitespace().next().unwrap();
        assert_eq!(first_word, format!("-{command}"));
        assert!(help.contains(synopsis), "{command}");
    }
}

#[test]
fn df_counts_each_replica() {
    let cluster = Cluster::start("--nodes 2");
    cluster.fs.write("/f", &[1; 1000]).unwrap();
    wait_until("both replicas count as used", || {
        let table = cluster.sengi("fs -df").ok();
        let row = Vec::from_iter(table.lines().nth(1).unwrap().split_whitespace());
        let [file_system, _size, used, _available, _share] = row.try_into().unwrap();
        assert_eq!(file_system, cluster.url());
        used == "2000"
    });
}

#[test]
fn copies_take_a_number_of_threads() {
    let cluster = Cluster::start("--nodes 1");
    let script = "mkdir tree; for name in a b c; do echo $name >tree/$name; done
        sengi fs -put -t 1 tree /one; sengi fs -cp -t 2 /one /two; sengi fs -get -t 3 /two back
        cat back/*";
    assert_eq!(cluster.script(script).ok(), "a\nb\nc\n");
}

#[test]
fn removing_safely_asks_above_the_limit() {
    let cluster = Cluster::start("--nodes 1 -Dhadoop.shell.safely.delete.limit.num.files=2");
    for path in ["/few/a", "/few/b", "/many/a", "/many/b", "/many/c"] {
        cluster.fs.write(path, b"").unwrap();
    }
    let remove = |path: &str, answer: &str| {
        let script = format!("echo {answer} | sengi fs -rm -r -safely {path}");
        cluster.script(&script).ok()
    };
    assert_eq!(remove("/few", "N"), "Deleted /few\n");
    assert_eq!(remove("/many", "N"), "Delete aborted at user request.\n");
    assert_eq!(cluster.fs.list("/many").unwrap().len(), 3);
    assert_eq!(remove("/many", "Y"), "Deleted /many\n");
}

#[test]
fn a_closed_pipe_ends_quietly() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/f", &random_bytes(1, 4 << 20)).unwrap();
    let mut cat = cluster
        .sengi("fs -cat /f")
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    cat.stdout.take().unwrap().read_exact(&mut [0; 10]).unwrap();
    assert_eq!(cat.wait_with_output().unwrap().stderr, b"");
}

#[test]
fn tail_follows_a_file_that_is_being_written() {
    let cluster = Cluster::start("--nodes 1");
    let mut writer = cluster.fs.create("/log").unwrap();
    let mut tail = cluster
        .sengi("fs -tail -f -s 10 /log")
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut lines = std::io::BufReader::new(tail.stdout.take().unwrap()).lines();
    let seen = ["one", "two"].map(|line| {
        writeln!(writer, "{line}")
            .and_then(|()| writer.flush())
            .ok()
            .and_then(|()| lines.next()?.ok())
    });
    tail.kill().and_then(|()| tail.wait()).unwrap();
    assert_eq!(seen, ["one", "two"].map(|line| Some(line.to_owned())));
}

#[test]
fn a_copy_writes_through_a_link_and_leaves_it() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.write("/f", b"content").unwrap();
    symlink("/dev/stdout", cluster.local("link")).unwrap();
    assert_eq!(cluster.sengi("fs -getmerge /f link").ok(), "content");
    assert!(cluster.local("link").is_symlink());

    std::fs::write(cluster.local("source"), "kept").unwrap();
    symlink("source", cluster.local("alias")).unwrap();
    cluster
        .sengi("fs -fs file:/// -cp -f source alias")
        .refused(&["under another name"]);
    assert_eq!(std::fs::read(cluster.local("source")).unwrap(), b"kept");
}

#[test]
fn links_that_lead_in_a_circle_are_named_and_not_followed() {
    let cluster = Cluster::start("--nodes 1");
    for (own, other) in [("a", "b"), ("b", "a")] {
        std::fs::create_dir_all(cluster.local("tree").join(own)).unwrap();
        std::fs::write(cluster.local(&format!("tree/{own}/file")), own).unwrap();
        symlink(
            format!("../{other}"),
            cluster.local(&format!("tree/{own}/link")),
        )
        .unwrap();
    }
    cluster
        .sengi("fs -put tree /tree")
        .outcome()
        .failed_with(&["tree/a/link/link: it is a link to a folder above"]);
    assert_eq!(cluster.fs.summarize("/tree").unwrap().files, 4);
}

#[test]
fn a_move_deletes_only_what_it_has_stored() {
    let cluster = Cluster::start("--nodes 1");
    for folder in ["spool/sub", "elsewhere"] {
        std::fs::create_dir_all(cluster.local(folder)).unwrap();
        std::fs::write(cluster.local(folder).join("file"), folder).unwrap();
    }
    symlink("../elsewhere", cluster.local("spool/link")).unwrap();
    // The move cannot store a byte, and so cannot end, until the DataNode goes on.
    cluster.signal("datanode-1", Signal::STOP);
    let mover = cluster.sengi("fs -moveFromLocal spool /spool").start();
    wait_until("it has listed its sources", || {
        !cluster.fs.glob("/spool/*/.file*").unwrap().is_empty()
    });
    std::fs::write(cluster.local("spool/late"), "").unwrap();
    std::fs::create_dir(cluster.local("spool/new")).unwrap();
    cluster.signal("datanode-1", Signal::CONT);
    mover.finish().failed_with(&["spool/late", "spool/new"]);
    let exist = |paths: [&str; 3]| paths.map(|path| cluster.local(path).exists());
    assert_eq!(
        exist(["spool/late", "spool/sub/file", "elsewhere/file"]),
        [true, false, true]
    );
    for (link, target) in [
        ("spool/alias", "late"),
        ("spool/zero", "late"),
        ("spool/broken", "nowhere"),
    ] {
        symlink(target, cluster.local(link)).unwrap();
    }
    cluster
        .sengi("fs -moveFromLocal spool /rest")
        .outcome()
        .failed_with(&["spool/broken"]);
    assert_eq!(
        ["alias", "zero", "broken"].map(|it| cluster.local("spool").join(it).is_symlink()),
        [false, false, true]
    );
    std::fs::remove_file(cluster.local("spool/broken")).unwrap();
    cluster.sengi("fs -moveFromLocal spool /empty").ok();
    assert_eq!(
        exist(["spool", "spool/link", "elsewhere/file"]),
        [false, false, true]
    );
    assert_eq!(
        cluster.sengi("fs -cat /spool/*/file /rest/late").ok(),
        "elsewherespool/sub"
    );
}

#[test]
fn a_move_that_would_overwrite_its_own_sources_leaves_them() {
    let cluster = Cluster::start("--nodes 1");
    for folder in ["a", "b"] {
        std::fs::create_dir(cluster.local(folder)).unwrap();
        std::fs::write(cluster.local(folder).join("x"), folder).unwrap();
    }
    symlink("a", cluster.local("link")).unwrap();
    let onto_itself = format!(
        "fs -moveFromLocal -f -p a/x file://{}",
        cluster.local("link").display()
    );
    cluster.sengi(&onto_itself).refused(&["under another name"]);
    cluster
        .sengi("fs -moveFromLocal -f a/x b/x /")
        .outcome()
        .failed_with(&["b/x", "another source"]);
    assert_eq!(
        [
            cluster.fs.read("/x").unwrap(),
            std::fs::read(cluster.local("b/x")).unwrap()
        ],
        [b"a", b"b"]
    );
}

#[test]
fn a_name_cannot_steer_a_terminal_and_goes_into_a_pipe_as_it_is() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.create_dir("/a\x1b[2Jb").unwrap();
    assert_eq!(cluster.sengi("fs -ls -C /").ok(), "/a\x1b[2Jb\n");

    let flags = pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY | pty::OpenptFlags::CLOEXEC;
    let screen = pty::openpt(flags).unwrap();
    let terminal = pty::unlockpt(&screen)
        .and_then(|()| pty::ioctl_tiocgptpeer(&screen, flags))
        .unwrap();
    assert!(
        cluster
            .sengi("fs -ls -C /")
            .stdout(terminal)
            .status()
            .unwrap()
            .success()
    );
    let shown = std::io::BufReader::new(std::fs::File::from(screen))
        .lines()
        .next()
        .unwrap();
    assert_eq!(shown.unwrap(), "/a?[2Jb");
}

#[test]
fn a_move_compares_a_file_again_just_before_it_deletes_it() {
    let cluster = Cluster::start("--nodes 1");
    cluster.fs.create_dir("/moved").unwrap();
    std::fs::create_dir(cluster.local("spool")).unwrap();
    std::fs::write(cluster.local("spool/file"), "content").unwrap();
    std::fs::write(cluster.local("log"), "").unwrap();
    cluster.signal("datanode-1", Signal::STOP);
    // The last source is compared first. The complaint about a late file in the other then changes it.
    let mover = cluster
        .script("sengi fs -moveFromLocal spool log /moved 2>>log")
        .start();
    wait_until("it has listed its sources", || {
        !cluster.fs.glob("/moved/spool/.file*").unwrap().is_empty()
    });
    std::fs::write(cluster.local("spool/late"), "").unwrap();
    cluster.signal("datanode-1", Signal::CONT);
    assert_eq!(mover.finish().code, Some(1));
    let log = std::fs::read_to_string(cluster.local("log")).expect("the changed file stays");
    assert!(
        log.contains("`spool/late': changed") && log.contains("`log': changed"),
        "{log}"
    );
}
