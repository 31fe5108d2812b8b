//! Hadoop's clients on a secure cluster, by token. They call from the workers' own address.

use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use sengi_integration::java::Hadoop;
use sengi_integration::peers::peer;
use sengi_integration::{Cluster, Run, data, repository};

/// `ann.token` in its home is for Hadoop, and `ann.text` for sengi's commands.
fn secure_cluster(options: &str) -> Cluster {
    let cluster = Cluster::start(&format!("--secure --nodes 2 -Dsengi.audit=all {options}"));
    let script = r#"
        sengi admin token issue ann --hadoop ann.token > ann.text
        keytool -importcert -noprompt -file "$SENGI_CA" -keystore trust.jks -storepass public"#;
    cluster.script(script).ok();
    cluster
}

fn with_token(cluster: &Cluster, script: &str, file: &str) -> Command {
    let trust = cluster.local("trust.jks");
    let mut command = peer(script);
    command
        .current_dir(&cluster.home)
        .env("HADOOP_TOKEN_FILE_LOCATION", cluster.local(file))
        .env(
            "JAVA_TOOL_OPTIONS",
            format!(
                "-Djavax.net.ssl.trustStore={} -Djavax.net.ssl.trustStorePassword=public",
                trust.display()
            ),
        );
    command
}

fn shell(cluster: &Cluster, file: &str, words: &str) -> Command {
    let mut command = with_token(cluster, "hadoop-fs", file);
    command.args(["-fs", &cluster.url()]).args(words.split(' '));
    command
}

const TOKENS: &str = "-Dsengi.security.hadoop-tokens=true";

#[test]
fn a_token_opens_hdfs_until_it_is_cancelled_or_revoked() {
    let cluster = secure_cluster(TOKENS);
    std::fs::write(cluster.local("note"), "by token").unwrap();
    shell(&cluster, "ann.token", "-put note /user/ann/note").ok();
    assert_eq!(cluster.fs.status("/user/ann/note").unwrap().owner, "ann");
    let read_with = |file| shell(&cluster, file, "-cat /user/ann/note");
    assert_eq!(read_with("ann.token").ok(), "by token");

    let printed = with_token(&cluster, "hadoop-class", "ann.token")
        .args(["Tokens", &cluster.url()])
        .ok();
    let revoked = "the token has been revoked";
    let expected = format!(
        "owner: ann 42\nanother: null\nrenewed: true\nused after: {revoked}\nrenewed after: {revoked}\nown after: true\n"
    );
    assert_eq!(printed, expected);

    let script = "
        sengi admin token issue bob --hadoop bob.token
        sengi admin token issue $(id -un) --hadoop superuser.token
        export SENGI_TOKEN=$(cat ann.text)
        hdfs fetchdt fetched.token
        hdfs fetchdt --renew fetched.token
        hdfs fetchdt --renewer ann cancelled.token
        hdfs fetchdt --cancel cancelled.token
        hdfs fetchdt --print fetched.token";
    let printed = cluster.script(script).ok();
    assert!(printed.contains(" for ann, until "), "{printed}");
    read_with("cancelled.token")
        .outcome()
        .failed_with(&[revoked]);
    assert_eq!(read_with("fetched.token").ok(), "by token");
    read_with("bob.token")
        .outcome()
        .failed_with(&["Permission denied"]);
    read_with("superuser.token")
        .outcome()
        .failed_with(&["does not serve a superuser"]);
    read_with("none")
        .env_remove("HADOOP_TOKEN_FILE_LOCATION")
        .outcome()
        .failed_with(&["--hadoop FILE"]);

    // Bob's identifier, which anybody on the network can read, with a guess at his password.
    let mut forged = std::fs::read(cluster.local("bob.token")).unwrap();
    let password = b"sengi";
    for at in 0..forged.len() - 20 {
        if forged[at..].starts_with(password) && forged[at - 2] == 0 {
            forged[at + 15] ^= 1;
        }
    }
    std::fs::write(cluster.local("forged.token"), forged).unwrap();
    shell(&cluster, "forged.token", "-ls /")
        .outcome()
        .failed_with(&["has been altered"]);

    let id = sengi_net::security::Token::parse(
        &std::fs::read_to_string(cluster.local("ann.text")).unwrap(),
    );
    let token = id.unwrap();
    cluster
        .script(&format!(
            "sengi admin token revoke {:016x}",
            token.claims().id
        ))
        .ok();
    cluster.kill("namenode");
    cluster.restart();
    for file in ["ann.token", "fetched.token"] {
        read_with(file).outcome().failed_with(&[revoked]);
    }
    let audit = cluster.audit_log("namenode");
    assert!(audit.contains("cancelDelegationToken") && !audit.contains(token.reveal()));
}

#[test]
fn spark_and_hdfs_native_work_by_token() {
    let cluster = secure_cluster(TOKENS);
    let script = repository().join("integration/tests/peers/secure_clients.py");
    with_token(&cluster, "python", "ann.token")
        .arg(script)
        .arg(&cluster.address)
        .ok();
    for table in ["hdfs", "swebhdfs"] {
        assert_eq!(
            cluster
                .fs
                .status(&format!("/user/ann/{table}/_SUCCESS"))
                .unwrap()
                .owner,
            "ann"
        );
    }
}

#[test]
fn without_the_setting_only_the_encrypted_route_is_open() {
    let cluster = secure_cluster("");
    shell(&cluster, "ann.token", "-ls /")
        .outcome()
        .failed_with(&["sengi.security.hadoop-tokens"]);
    let encrypted = format!("swebhdfs://{}", cluster.address);
    let mut mkdir = with_token(&cluster, "hadoop-fs", "ann.token");
    mkdir
        .args(["-fs", &encrypted, "-mkdir", "-p", "/user/ann/made"])
        .ok();
    assert_eq!(cluster.fs.status("/user/ann/made").unwrap().owner, "ann");
}

#[test]
fn a_jar_runs_by_its_jobs_token() {
    let cluster = secure_cluster(&format!("{TOKENS} --masters 3"));
    // Tasks may run under an account that cannot enter this one's home. Of `/tmp`, they see what their
    // TaskTracker's variables name.
    let jars = tempfile::Builder::new()
        .permissions(PermissionsExt::from_mode(0o755))
        .tempdir()
        .unwrap();
    let text = data::text(1, 50_000);
    std::fs::write(cluster.local("text"), &text).unwrap();
    let script = r#"
        cp $SENGI_HADOOP_CLASSPATH.jar "$1"
        export SENGI_HADOOP_CLASSPATH=$1
        sengi cluster stop --dir "$0" && sengi cluster start --dir "$0"
        export SENGI_TOKEN=$(cat ann.text)
        hadoop fs -put text
        hadoop jar $JOBS WordCount text counts
        unset SENGI_TOKEN
        HADOOP_TOKEN_FILE_LOCATION=ann.token hadoop jar $JOBS Jobs committer text own"#;
    Hadoop::Three.script(&cluster, script).arg(jars.path()).ok();
    assert!(cluster.parts("/user/ann/counts") == [data::word_counts(&text)]);
    assert_eq!(
        cluster
            .fs
            .status("/user/ann/own/committer/sealed")
            .unwrap()
            .owner,
        "ann"
    );
    assert!(
        cluster
            .job(1)
            .status()
            .unwrap()
            .counter("sengi", "JVMs started")
            > 0
    );
}
