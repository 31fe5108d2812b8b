//! The manual's commands for Kubernetes, with the Dockerfile's image, on a real cluster of one machine.

use std::ops::RangeInclusive;

use sengi_integration::hosts::Hosts;
use sengi_integration::manual::blocks;
use sengi_integration::{Run, data, program, wait_until};

use crate::docker;
use crate::machine::{Machine, prepared};

const PROGRAMS: [&str; 7] = [
    "coredns",
    "etcd",
    "kube-apiserver",
    "kube-controller-manager",
    "kube-scheduler",
    "kubectl",
    "kubelet",
];

/// The default of `sengi.task.ids`.
const TASK_IDS: RangeInclusive<u32> = 60800..=61183;

/// A volume for each pod, since nothing here makes one when it is claimed.
const VOLUMES: &str = "
for number in 1 2 3 4 5 6; do
    mkdir /srv/volume-$number
    kubectl create -f - <<END
apiVersion: v1
kind: PersistentVolume
metadata: {name: volume-$number}
spec:
  capacity: {storage: 100Gi}
  accessModes: [ReadWriteOnce]
  local: {path: /srv/volume-$number}
  nodeAffinity: {required: {nodeSelectorTerms: [matchExpressions: [{key: kubernetes.io/hostname, operator: Exists}]]}}
END
done";

/// Needs the image's Python, and its `hadoop` on a task's `PATH`.
const STREAMING_JOB: &str = r#"
    echo 'import os; os.system("id -u; hadoop fs -cat note")' >/tmp/mapper.py
    echo noted | hadoop fs -put - note
    sengi run streaming -input note -output seen -file /tmp/mapper.py -mapper "python3 mapper.py" -reducer NONE -Dmapred.map.tasks=1 >&2
    sengi fs -cat seen/part-00000"#;

/// First one pod at a time, and then all at once, so that only the volumes keep the data.
const RESTARTS: &str = "
    kubectl -n sengi rollout restart statefulsets
    kubectl -n sengi rollout status statefulsets --timeout 5m
    kubectl -n sengi delete statefulsets --all --cascade=foreground --timeout 5m
    kubectl -n sengi apply -f source/deploy/kubernetes.yaml
    kubectl -n sengi rollout status statefulsets --timeout 5m";

fn start_kubernetes(machine: &Machine, image: &str) {
    for name in PROGRAMS {
        let source = prepared("kubernetes/bin").join(name);
        machine.copy_in(&source, &format!("/usr/local/bin/{name}"));
    }
    // Each pod has a container that only holds its namespaces.
    let give_images = format!(
        r#"docker import --change 'ENTRYPOINT ["/bin/sleep", "infinity"]' slim.tar pause
        docker save pause {image} | ctr --namespace k8s.io images import -"#
    );
    machine.shell(&give_images).ok();
    machine.shell(include_str!("start-kubernetes.sh")).ok();
    wait_until("the node is ready", || {
        let mut ready = machine.shell("kubectl wait --for condition=Ready --timeout 0 node/node");
        ready.outcome().code == Some(0)
    });
    machine.shell(VOLUMES).ok();
}

#[test]
fn the_image_runs_jobs_in_docker_and_in_kubernetes() {
    let hosts = Hosts::new(1);
    let mut machine = Machine::make(&hosts, 0, "node", "docker");
    // No container needs a way out.
    machine.write("/etc/docker/daemon.json", r#"{"iptables": false}"#);
    machine.boot();
    let image = docker::build_image(&machine);
    let book = data::text(1, 1 << 20);
    machine.write("/root/data/book.txt", &book);

    let in_docker = format!(
        "chown -R 1000 data
        docker run --rm -v /root/data:/data {image} run --mini-cluster wordcount /data/book.txt /data/counts"
    );
    machine.shell(&in_docker).ok();
    let counts = std::fs::read(machine.path("/root/data/counts/part-r-00000")).unwrap();
    assert!(counts == data::word_counts(&book));

    start_kubernetes(&machine, &image);
    machine.copy_in(&program("sengi-under-test"), "/usr/local/bin/sengi");
    let block = blocks("docs/hosts.md", "sh").pop().unwrap();
    let printed = machine.shell(&format!("cd source\n{block}")).ok();
    // The block's last command prints it.
    let token = printed.lines().last().unwrap();

    let exec = format!(
        "kubectl -n sengi exec -i master-0 -c namenode -- \
        env SENGI_CLUSTER=master-0.sengi.sengi.svc SENGI_CA=/keys/ca.pem SENGI_TOKEN={token}"
    );
    let as_analyst = |script: &str| {
        // In a file, it needs no quoting.
        machine.write("/root/script", script);
        machine
            .shell(&format!("{exec} sh -ec \"$(cat script)\""))
            .ok()
    };
    let put = format!("{exec} sengi fs -put - book.txt <data/book.txt");
    machine.shell(&put).ok();
    let seen = as_analyst(STREAMING_JOB);
    let [user_id, note] = Vec::from_iter(seen.split_whitespace()).try_into().unwrap();
    assert!(TASK_IDS.contains(&user_id.parse().unwrap()), "{seen}");
    assert_eq!(note, "noted");

    machine.shell(RESTARTS).ok();
    let counts =
        as_analyst("sengi run wordcount book.txt counts >&2; sengi fs -cat 'counts/part-*'");
    assert!(counts.as_bytes() == data::word_counts(&book));
}
