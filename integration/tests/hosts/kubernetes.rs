//! The manual's commands for Kubernetes.
//!
//! `kubectl` talks to a real API server. There is no kubelet, since that needs a container engine.
//! In its place the test starts each container that the server has stored: on a host of the pod's
//! own, as the container's user, with volumes whose owners and modes are those that a kubelet gives.
//! The command of `kubectl exec` runs in a further container, which is like the one that it names.

use std::path::Path;
use std::process::Command;

use sengi_integration::hosts::Hosts;
use sengi_integration::peers::installed;
use sengi_integration::{Run, Running, data, manual, program, repository, wait_until};
use serde_json::Value;

const PODS: usize = 6;
/// The host after the pods', which has the API server and `kubectl`.
const OPERATOR: usize = PODS;

const ETCD: &str = "exec etcd --data-dir etcd";

const API_SERVER: &str = r#"
    echo 'secret,operator,operator,system:masters' >tokens.csv
    exec kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir certificates \
        --advertise-address "$HOST" --token-auth-file tokens.csv --service-account-issuer test \
        --service-account-key-file accounts/server.pem --service-account-signing-key-file accounts/server.key"#;

const KUBECONFIG: &str = "
    kubectl config set-cluster test --server https://127.0.0.1:6443 --insecure-skip-tls-verify
    kubectl config set-credentials operator --token secret
    kubectl config set-context test --cluster test --user operator
    kubectl config use-context test";

/// Writes the files of the secret and of the config map, as the API server has them.
const SHARED_VOLUMES: &str = r#"
    mkdir -p volumes/sengi-keys volumes/sengi
    kubectl -n sengi get secret sengi-keys -o go-template='{{range $k, $v := .data}}{{$k}} {{$v}}{{"\n"}}{{end}}' |
        while read -r name bytes; do echo "$bytes" | base64 -d >"volumes/sengi-keys/$name"; done
    kubectl -n sengi get configmap sengi -o jsonpath='{.data.sengi\.toml}' >volumes/sengi/sengi.toml"#;

/// Makes an image out of this machine's files, the binary, and an account like the Dockerfile's.
const IMAGE: &str = r#"
    mount -t tmpfs none layers
    cd layers
    mkdir upper work root
    mount -t overlay none -o lowerdir=/,upperdir=upper,workdir=work root
    mount -t proc none root/proc
    mount --rbind /dev root/dev
    mount -t tmpfs none root/dev/shm
    # Any of these may be a link that leads out of the image.
    rm -f root/usr/bin/sengi root/etc/passwd root/etc/group root/etc/hosts
    touch root/usr/bin/sengi
    mount --bind "$SENGI" root/usr/bin/sengi
    printf 'root:x:0:0::/root:/bin/sh\nsengi:x:1000:1000::/home/sengi:/bin/sh\n' >root/etc/passwd
    printf 'root:x:0:\nsengi:x:1000:\n' >root/etc/group
    cp ../dns root/etc/hosts
    hostname "$POD""#;

/// Runs the arguments in the image. Even root may not mount there, as in a pod.
const ENTER: &str = r#"
    cd root
    mkdir outside
    pivot_root . outside
    umount -l /outside
    # A change of user would clear the signal by which the container ends with `unshare`.
    exec setpriv --pdeathsig keep --bounding-set -sys_admin \
        --reuid "$USER_ID" --regid "$USER_ID" --groups "$FS_GROUP" "$@""#;

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn named<'a>(items: &'a [Value], name: &str) -> Option<&'a Value> {
    items.iter().find(|item| item["name"] == name)
}

struct Pod {
    name: String,
    /// What the cluster's DNS calls it.
    dns_name: String,
    service: String,
    labels: Value,
    host: usize,
    spec: Value,
}

impl Pod {
    fn all_of(stateful_sets: &[Value]) -> Vec<Self> {
        let mut pods = Vec::new();
        for set in stateful_sets {
            let service = text(&set["spec"]["serviceName"]);
            let namespace = text(&set["metadata"]["namespace"]);
            for ordinal in 0..set["spec"]["replicas"].as_u64().unwrap() {
                let name = format!("{}-{ordinal}", text(&set["metadata"]["name"]));
                pods.push(Self {
                    dns_name: format!("{name}.{service}.{namespace}.svc"),
                    name,
                    service: service.to_owned(),
                    labels: set["spec"]["template"]["metadata"]["labels"].clone(),
                    host: pods.len(),
                    spec: set["spec"]["template"]["spec"].clone(),
                });
            }
        }
        pods
    }

    /// Only a headless service that selects the pod gives it a name, and by default only once it is ready.
    fn assert_named_by(&self, service: &Value) {
        assert_eq!(service["spec"]["clusterIP"], "None");
        assert_eq!(service["spec"]["publishNotReadyAddresses"], true);
        for (label, value) in service["spec"]["selector"].as_object().unwrap() {
            assert_eq!(&self.labels[label], value);
        }
    }

    fn containers(&self) -> &[Value] {
        list(&self.spec["containers"])
    }

    /// The commands that mount a volume in the image. One that the pod does not list is its claim.
    /// As a kubelet does, they give each folder to `fsGroup`, and link a secret's files from `..data`.
    fn mount(&self, volume_mount: &Value) -> String {
        let path = format!("root{}", text(&volume_mount["mountPath"]));
        let Some(volume) = named(list(&self.spec["volumes"]), text(&volume_mount["name"])) else {
            let claim = format!("../volumes/{}", self.name);
            return format!(
                "install -d -m 2775 -g $FS_GROUP {claim}; mkdir -p {path}; mount --bind {claim} {path}\n"
            );
        };
        let (source, mode) = match volume.get("secret") {
            Some(secret) => (&secret["secretName"], &secret["defaultMode"]),
            None => (
                &volume["configMap"]["name"],
                &volume["configMap"]["defaultMode"],
            ),
        };
        let source = text(source);
        let mode = mode.as_u64().unwrap();
        format!(
            "mkdir -p {path}; mount -t tmpfs -o mode=3777,gid=$FS_GROUP none {path}
            install -D -m {mode:o} -g $FS_GROUP -t {path}/..data ../volumes/{source}/*
            (cd {path}; ln -s ..data/* .); mount -o remount,ro {path}\n"
        )
    }

    /// Runs its arguments in one of the pod's containers.
    fn command(&self, hosts: &Hosts, folder: &Path, container: &Value) -> Command {
        let mounts: String = list(&container["volumeMounts"])
            .iter()
            .map(|volume_mount| self.mount(volume_mount))
            .collect();
        let user_id = &container["securityContext"]["runAsUser"];
        let fs_group = &self.spec["securityContext"]["fsGroup"];
        let mut command = hosts.command(self.host, "unshare");
        command
            .args(["--mount", "--uts", "--pid", "--kill-child", "sh", "-ec"])
            .args([&format!("{IMAGE}\n{mounts}{ENTER}"), "sh"])
            .env_clear()
            .env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin")
            .env("SENGI", program("sengi-under-test"))
            .env("POD", &self.name)
            .env("USER_ID", user_id.to_string())
            .env("FS_GROUP", fs_group.to_string())
            .current_dir(folder);
        command
    }

    fn start(&self, hosts: &Hosts, folder: &Path, container: &Value) -> Running {
        let variable = named(list(&container["env"]), "POD").unwrap();
        assert_eq!(
            variable["valueFrom"]["fieldRef"]["fieldPath"],
            "metadata.name"
        );
        let arguments = list(&container["args"])
            .iter()
            .map(|argument| text(argument).replace("$(POD)", &self.name));
        self.command(hosts, folder, container)
            .arg("sengi")
            .args(arguments)
            .start()
    }

    fn is_ready(&self, hosts: &Hosts, container: &Value) -> bool {
        let probe = &container["readinessProbe"]["httpGet"];
        let scheme = text(&probe["scheme"]);
        let address = Hosts::ip(self.host);
        let url = format!(
            "{scheme}://{address}:{}{}",
            probe["port"],
            text(&probe["path"])
        );
        let mut curl = hosts.command(OPERATOR, "curl");
        curl.args([
            "--fail",
            "--max-time",
            "5",
            "--insecure",
            "--noproxy",
            "*",
            &url,
        ]);
        curl.outcome().code == Some(0)
    }
}

#[test]
fn the_manuals_pods_become_ready_and_run_a_job() {
    let hosts = Hosts::new(OPERATOR + 1);
    let temporary = tempfile::tempdir().unwrap();
    let folder = temporary.path();
    std::os::unix::fs::symlink(program("sengi-under-test"), folder.join("sengi")).unwrap();
    std::os::unix::fs::symlink(repository().join("deploy"), folder.join("deploy")).unwrap();
    let tools = installed("kubernetes/bin");
    let operator = |script: &str| {
        let mut command = hosts.command(OPERATOR, "sh");
        command
            .args(["-ec", &format!("PATH=$PWD:$TOOLS:$PATH\n{script}")])
            .env("TOOLS", &tools)
            .env("HOST", Hosts::ip(OPERATOR))
            .env("HOME", folder)
            .env_remove("KUBECONFIG")
            .current_dir(folder);
        command
    };

    // The API server wants a key for service accounts, of which the pods use none.
    operator("sengi admin keys accounts --host unused").ok();
    let mut etcd = operator(ETCD).start();
    let mut api_server = operator(API_SERVER).start();
    operator(KUBECONFIG).ok();
    wait_until("the API server is ready", || {
        etcd.assert_running();
        api_server.assert_running();
        operator("kubectl get --raw /readyz").outcome().code == Some(0)
    });

    let block = manual::blocks("docs/hosts.md", "sh").pop().unwrap();
    let (deploy, issue_token) = block
        .split_once("kubectl -n sengi exec master-0 -c namenode -- ")
        .unwrap();
    operator(deploy).ok();

    operator(SHARED_VOLUMES).ok();
    let stored = operator("kubectl -n sengi get statefulsets -o json").outcome();
    let pods = Pod::all_of(list(&stored.json()["items"]));
    assert_eq!(pods.len(), PODS);
    for pod in &pods {
        let query = format!("kubectl -n sengi get service {} -o json", pod.service);
        pod.assert_named_by(&operator(&query).outcome().json());
    }
    let dns: String = pods
        .iter()
        .map(|pod| format!("{} {} {}\n", Hosts::ip(pod.host), pod.dns_name, pod.name))
        .collect();
    std::fs::write(folder.join("dns"), dns).unwrap();
    std::fs::create_dir(folder.join("layers")).unwrap();
    let mut started = Vec::new();
    for pod in &pods {
        for container in pod.containers() {
            started.push((pod, container, pod.start(&hosts, folder, container)));
        }
    }
    for (pod, container, daemon) in &mut started {
        let what = format!("{} of {} is ready", container["name"], pod.name);
        wait_until(&what, || {
            daemon.assert_running();
            pod.is_ready(&hosts, container)
        });
    }

    let master = pods.iter().find(|pod| pod.name == "master-0").unwrap();
    let namenode = named(master.containers(), "namenode").unwrap();
    let exec = |script: &str| {
        let mut command = master.command(&hosts, folder, namenode);
        command.args(["sh", "-ec", script]);
        command
    };
    let token = exec(issue_token).ok();
    let book = data::text(1, 1 << 20);
    std::fs::write(folder.join("volumes/master-0/book.txt"), &book).unwrap();
    let job = "sengi fs -put /data/book.txt; sengi run wordcount book.txt counts >&2; sengi fs -cat 'counts/part-*'";
    let counts = exec(job)
        .env("SENGI_CLUSTER", &master.dns_name)
        .env("SENGI_CA", "/keys/ca.pem")
        .env("SENGI_TOKEN", token.trim())
        .ok();
    assert!(counts.as_bytes() == data::word_counts(&book));
}
