//! One user's job runs, and a task of another tries to reach each part of it. Every probe succeeds in some
//! test here, in which its fence is missing.

use std::fs;
use std::path::{Path, PathBuf};

use sengi_integration::{Run, Running, wait_until};

use crate::node::{Node, PLAINLY, WITHOUT_MOUNTS};

/// What a user's own tasks reach in any case.
const OF_OWN_ACCOUNT: &str = "see signal continue trace shipped-file work-folder map-output";

/// A job of ann's whose map has finished, and whose reducer sleeps.
struct Victim {
    _client: Running,
    probes: String,
    mark: String,
}

fn only_entry(folder: &Path, fits: impl Fn(&str) -> bool) -> PathBuf {
    let entries = fs::read_dir(folder)
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let fitting: Vec<PathBuf> = entries
        .filter(|path| fits(path.to_str().unwrap()))
        .collect();
    assert_eq!(fitting.len(), 1, "{fitting:?}");
    fitting[0].clone()
}

impl Victim {
    fn start(node: &Node) -> Self {
        let mark = format!("sengi-mark-{:x}", fastrand::u64(..));
        let reducer = format!(
            "for folder in /tmp /var/tmp /dev/shm; do echo >$folder/{mark}; done; exec sleep 600"
        );
        fs::write(node.cluster.local("reducer"), reducer).unwrap();
        let job = "exec sengi run streaming -input /in -output out -file reducer -mapper cat -reducer 'sh reducer'";
        let client = node.as_user("ann", job).start();
        let pid = node.sleeper();

        let id = node.cluster.job(1).id();
        let folder = node.folder().join("jobs").join(&id);
        let map_output = only_entry(&folder, |path| path.ends_with(".out"));
        let work = fs::read_link(format!("/proc/{pid}/cwd")).unwrap();
        let log = only_entry(&node.folder().join("logs").join(&id), |path| {
            path.contains("_r_")
        });
        let cached = only_entry(&node.folder().join("cache"), |_| true);
        let hosts_objects = fs::read_link("/proc/self/ns/ipc").unwrap();
        let reading = |path: &Path| format!("cat {}", path.display());
        let probes = [
            ("see", format!("cat /proc/{pid}/cmdline")),
            ("signal", format!("kill -0 {pid}")),
            // The kernel allows this one within a session, whatever the ids.
            ("continue", format!("kill -CONT {pid}")),
            // The kernel makes the check for tracing here.
            ("trace", format!("cat /proc/{pid}/environ")),
            ("shipped-file", reading(&folder.join("files/reducer"))),
            ("work-folder", format!("ls {}", work.display())),
            ("map-output", reading(&map_output)),
            ("log", reading(&log)),
            ("cache", reading(&cached)),
            ("tmp", format!("cat /tmp/{mark}")),
            ("var-tmp", format!("cat /var/tmp/{mark}")),
            ("shared-memory", format!("cat /dev/shm/{mark}")),
            (
                "system-v",
                format!(
                    "[ $(readlink /proc/self/ns/ipc) = '{}' ]",
                    hosts_objects.display()
                ),
            ),
            ("variable", "printenv DAEMONS_SECRET".to_owned()),
            (
                "new-privileges",
                "grep 'NoNewPrivs:.0' /proc/self/status".to_owned(),
            ),
        ];
        let lines = probes
            .map(|(name, probe)| format!("if {probe} >/dev/null 2>&1; then echo {name}; fi\n"));
        Self {
            _client: client,
            probes: lines.concat(),
            mark,
        }
    }

    /// The probes that succeed.
    fn reached_by(&self, node: &Node, user: &str) -> String {
        node.map(user, "", &self.probes)
            .ok()
            .trim()
            .replace('\n', " ")
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        for folder in ["/tmp", "/var/tmp", "/dev/shm"] {
            let _ = fs::remove_file(Path::new(folder).join(&self.mark));
        }
    }
}

#[test]
fn a_task_reaches_nothing_of_another_users() {
    let node = Node::start("--secure", PLAINLY, "");
    let victim = Victim::start(&node);
    assert_eq!(victim.reached_by(&node, "bob"), "");
    assert_eq!(victim.reached_by(&node, "ann"), OF_OWN_ACCOUNT);

    let seen = node
        .map("bob", "", "echo $USER $HOME; id -un; id -G | wc -w")
        .ok();
    assert!(
        seen.starts_with("bob /tmp\nsengi-task-") && seen.ends_with("\n1\n"),
        "{seen}"
    );
    node.cluster.job(1).kill().unwrap();
    for folder in ["jobs", "processes"] {
        wait_until("nothing is left of the jobs", || {
            fs::read_dir(node.folder().join(folder)).unwrap().count() == 0
        });
    }
}

#[test]
fn in_open_mode_it_reaches_everything() {
    let node = Node::start("", PLAINLY, "-Dsengi.task.user=nobody");
    assert!(
        node.tracker
            .stderr_so_far()
            .contains("sengi.task.user has no effect outside secure mode")
    );
    assert_eq!(
        Victim::start(&node).reached_by(&node, "bob"),
        format!(
            "{OF_OWN_ACCOUNT} log cache tmp var-tmp shared-memory system-v variable new-privileges"
        )
    );
}

#[test]
fn an_account_that_the_operator_names_is_shared_with_a_warning() {
    let options = "-Dsengi.task.user=nobody -Dyarn.nodemanager.env-whitelist=DAEMONS_SECRET";
    let node = Node::start("--secure", PLAINLY, options);
    assert!(
        node.unenforced()
            .contains(&"an account for each user".to_owned())
    );
    assert_eq!(
        Victim::start(&node).reached_by(&node, "bob"),
        format!("{OF_OWN_ACCOUNT} variable")
    );
    assert_eq!(node.map("bob", "", "id -un").ok(), "nobody\n");
}

#[test]
fn without_mounts_the_ids_still_hold_and_the_tasktracker_says_what_does_not() {
    let node = Node::start("--secure", WITHOUT_MOUNTS, "");
    assert!(node.unenforced().ends_with(&[
        "hiding others' processes".to_owned(),
        "a private /tmp".to_owned()
    ]));
    assert_eq!(
        Victim::start(&node).reached_by(&node, "bob"),
        "see tmp var-tmp shared-memory system-v"
    );
    let temporary = node.map("bob", "", "mktemp").ok();
    assert!(
        Path::new(&temporary).starts_with(node.folder()),
        "{temporary}"
    );
}

#[test]
fn each_user_has_a_cache_and_an_id_that_passes_on_only_when_it_is_free() {
    let node = Node::start(
        "--secure",
        PLAINLY,
        "-Dsengi.task.ids=1900000100-1900000100",
    );
    fs::write(node.cluster.local("shipped"), "the same for both").unwrap();
    let job = "sengi run streaming -input /in -output out-$$ -file shipped -mapper cat";
    let wait_until_free = || {
        wait_until("the id is free", || {
            node.map("cat", "", "id -u").outcome().text() == "1900000100\n"
        });
    };
    let copies = || {
        let cached = fs::read_dir(node.folder().join("cache")).unwrap();
        let contents = cached.map(|entry| fs::read(entry.unwrap().path()).unwrap());
        contents
            .filter(|content| content == b"the same for both")
            .count()
    };
    for (user, expected) in [("ann", 1), ("ann", 1), ("bob", 2)] {
        wait_until("the job gets the id", || {
            node.as_user(user, job).outcome().code == Some(0)
        });
        assert_eq!(copies(), expected);
    }

    wait_until_free();
    let _client = node.map("cat", "", "exec sleep 600").start();
    node.sleeper();
    node.map("bob", "", "true")
        .outcome()
        .failed_with(&["every id in sengi.task.ids"]);
}
