//! Secure mode. The steps build on each other, so one test holds the cluster and runs them in order.

mod graphs;
mod routes;
mod workers;

use std::process::Command;

use sengi_client::JobState;
use sengi_integration::manual::Home;
use sengi_integration::{Cluster, Run, data, http, program, wait_until};
use sengi_net::security::{Security, Token, delegation};

/// A command of the user whose token this is.
fn as_holder(cluster: &Cluster, token: &str, words: &str) -> Command {
    let mut command = cluster.sengi(words);
    command
        .env("SENGI_CA", cluster.folder.join("keys/ca.pem"))
        .env("SENGI_TOKEN", token);
    command
}

fn issue(cluster: &Cluster, words: &str) -> String {
    cluster
        .script(&format!("sengi admin token issue {words}"))
        .ok()
        .trim()
        .to_owned()
}

#[test]
fn with_permissions_off_a_user_still_issues_no_token() {
    let cluster = Cluster::start("--secure --nodes 1 -Ddfs.permissions.enabled=false");
    let token = issue(&cluster, "ann");
    as_holder(&cluster, &token, "fs -mkdir /anywhere").ok();
    as_holder(&cluster, &token, "admin token issue bob").refused(&["only the superuser"]);
}

#[test]
fn a_token_is_issued_for_the_lifetime_asked() {
    let cluster = Cluster::start("--secure --nodes 1");
    for (option, hours) in [("", 30 * 24), ("--lifetime 2h", 2)] {
        let token = Token::parse(&issue(&cluster, &format!("ann {option}"))).unwrap();
        let claims = token.claims();
        assert_eq!(claims.expires_ms - claims.issued_ms, hours * 3_600_000);
    }
}

#[test]
fn keys_without_hosts_take_the_operators_own_certificates() {
    let home = Home::make();
    let script = "sengi admin keys own >&2; ls own
        sengi admin keys issued --host 127.0.0.1 >&2
        cp issued/ca.pem issued/server.pem issued/server.key own";
    assert_eq!(home.follow(script).ok(), "cluster.key\n");
    Security::load(Some(&home.path("own"))).unwrap();
}

#[test]
fn a_secure_cluster() {
    let cluster = Cluster::start(
        "--secure -Ddfs.blocksize=1m -Dsengi.audit=all -Dsengi.log.json=true -Dsengi.log.rotation=daily",
    );
    let [owner, other] = ["owner", "other"].map(|user| issue(&cluster, user));
    files_and_jobs_work_through_failures(&cluster, &owner);
    let daemons = ["namenode", "jobtracker", "datanode-1", "tasktracker-1"];
    let addresses = daemons.map(|name| cluster.address_of(name));
    routes::every_route_refuses_bad_tokens(&cluster, &addresses, &owner, &other);
    a_task_has_its_submitters_rights_until_its_job_ends(&cluster, &owner, &other);
    clients_without_credentials_are_told_why(&cluster);
    a_revoked_users_job_is_killed_and_its_token_ends(&cluster);
    revoked_tokens_stay_revoked(&cluster, &owner, &other);
    tokens_are_listed(&cluster);
    a_delegation_token_is_for_files_until_it_is_cancelled(&cluster);
    a_user_gets_files_back_from_a_snapshot(&cluster);
    a_pipeline_overwrites_only_its_users_own_output(&cluster);
    let [new_owner, new_other] = ["owner", "other"].map(|user| issue(&cluster, user));
    graphs::channels_open_only_to_the_jobs_token(&cluster, &new_owner, &new_other);
    graphs::only_a_running_drivers_token_submits_jobs(&cluster, &new_owner);
    copies_leave_without_tls_only_when_that_is_allowed(&cluster);
    a_queue_goes_by_the_tokens_user(&cluster, &new_owner, &new_other);
    logs_hold_changes_and_refusals_and_no_secret(&cluster, [&owner, &other]);
}

fn a_delegation_token_is_for_files_until_it_is_cancelled(cluster: &Cluster) {
    let credentials = cluster.security.anonymous_credentials();
    let call = |method: &str, query: String| {
        let line = format!("{method} /webhdfs/v1/?{query}");
        http::secure_request(&cluster.address, &credentials, &line, &[])
    };
    let get = |token: &str, more: &str| {
        call(
            "GET",
            format!("op=GETDELEGATIONTOKEN&delegation={token}{more}"),
        )
        .json()
    };
    let own = issue(cluster, "delegator");
    assert!(get(&own, "&doas=delegator")["Token"].is_null());
    let token = get(&own, "")["Token"]["urlString"]
        .as_str()
        .unwrap()
        .to_owned();
    assert!(get(&token, "")["Token"].is_null());

    let text = delegation::from_url_text(&token).unwrap();
    as_holder(cluster, &text, "fs -ls /").ok();
    as_holder(cluster, &text, "job list").refused(&["not for this"]);
    let renew = || call("PUT", format!("op=RENEWDELEGATIONTOKEN&token={token}"));
    assert_eq!(
        renew().json()["long"],
        Token::parse(&text).unwrap().claims().expires_ms
    );
    assert_eq!(
        call("PUT", format!("op=CANCELDELEGATIONTOKEN&token={token}")).status,
        200
    );
    assert_eq!(renew().status, 403);
    as_holder(cluster, &text, "fs -ls /")
        .outcome()
        .failed_with(&["revoked"]);
    as_holder(cluster, &own, "fs -ls /").ok();
}

fn a_queue_goes_by_the_tokens_user(cluster: &Cluster, owner: &str, other: &str) {
    let change =
        "admin scheduler sengi.scheduler.queues=etl=3 sengi.scheduler.queue-submitters=etl=owner";
    as_holder(cluster, owner, change).refused(&["Permission denied"]);
    cluster.script(&format!("sengi {change}")).ok();
    let job = "run teragen -Dmapreduce.job.queuename=etl 1 queued";
    as_holder(cluster, owner, job).ok();
    as_holder(cluster, other, job).refused(&["other may not submit to the queue etl"]);
}

fn tokens_are_listed(cluster: &Cluster) {
    let tokens = ["listed", "listed"].map(|user| issue(cluster, user));
    let [valid, revoked] =
        tokens.map(|token| format!("{:016x}", Token::parse(&token).unwrap().claims().id));
    cluster
        .script(&format!("sengi admin token revoke {revoked}"))
        .ok();
    cluster.kill("namenode");
    cluster.restart();
    let listing = cluster.script("sengi admin token list").ok();
    for (id, state) in [(valid, "valid"), (revoked, "revoked")] {
        let is_listed =
            |line: &str| line.starts_with(&format!("{id}  listed")) && line.ends_with(state);
        assert!(listing.lines().any(is_listed), "{listing}");
    }
}

fn a_user_gets_files_back_from_a_snapshot(cluster: &Cluster) {
    let token = issue(cluster, "careless");
    let run = |words: &str| as_holder(cluster, &token, words).ok();
    std::fs::write(cluster.local("words"), "to be kept").unwrap();
    run("fs -put words");
    cluster
        .script("sengi admin snapshot allow /user/careless")
        .ok();
    run("fs -createSnapshot . before");
    run("fs -truncate 2 words");
    assert_eq!(run("fs -cat words .snapshot/before/words"), "toto be kept");
    run("run wordcount .snapshot/before/words counts");
    assert_eq!(
        run("fs -cat counts/part-r-00000"),
        "be\t1\nkept\t1\nto\t1\n"
    );
}

fn a_pipeline_overwrites_only_its_users_own_output(cluster: &Cluster) {
    let [token, other] = ["analyst", "rival"].map(|user| issue(cluster, user));
    std::fs::write(cluster.local("lines"), "line b.....\nline a.....\n").unwrap();
    let sort = |token: &str, output: &str| {
        let program = program("collection-jobs").display().to_string();
        as_holder(
            cluster,
            token,
            &format!("run {program} sort /tmp/lines {output} --overwrite"),
        )
    };
    as_holder(cluster, &token, "fs -put lines /tmp/lines").ok();
    as_holder(cluster, &token, "fs -chmod 644 /tmp/lines").ok();
    sort(&token, "/tmp/sorted").ok();
    sort(&token, "/tmp/sorted").ok();
    let sorted = cluster.fs.status("/tmp/sorted").unwrap();
    sort(&other, "/tmp/sorted")
        .outcome()
        .failed_with(&["Permission denied"]);
    assert_eq!(cluster.fs.status("/tmp/sorted").unwrap(), sorted);
    assert_eq!(
        cluster.parts("/tmp/sorted"),
        [b"line a.....\nline b.....\n"]
    );
    assert_eq!(cluster.fs.glob("/tmp/.sorted*").unwrap(), []);
}

fn copies_leave_without_tls_only_when_that_is_allowed(cluster: &Cluster) {
    let token = issue(cluster, "copier");
    let command = |words: &str| as_holder(cluster, &token, words);
    std::fs::write(cluster.local("note"), "private").unwrap();
    command("fs -put note").ok();
    command("distcp note copy").ok();

    let open = Cluster::start("--nodes 1");
    let paths = format!("copy {}/tmp/copy", open.url());
    for words in ["distcp", "fs -cp"] {
        command(&format!("{words} {paths}")).refused(&["fallback-to-simple-auth-allowed"]);
    }
    command(&format!(
        "distcp -Dipc.client.fallback-to-simple-auth-allowed=true {paths}"
    ))
    .ok();
    assert_eq!(open.fs.read("/tmp/copy").unwrap(), b"private");
}

fn files_and_jobs_work_through_failures(cluster: &Cluster, token: &str) {
    let text = data::text(1, 2_500_000);
    let run = |words: &str| as_holder(cluster, token, words).ok();
    std::fs::write(cluster.local("half"), &text).unwrap();
    run("fs -put half private");
    cluster.kill("datanode-1");
    run("fs -appendToFile half private");
    cluster.restart();
    cluster.wait_for_replicas("/user/owner/private", 3);
    assert_eq!(run("fs -stat %a ."), "700\n");
    run("fs -checksum private");
    run(&format!(
        "run {} private counts",
        program("troubled-job").display()
    ));
    assert!(run("fs -cat counts/part-*").as_bytes() == data::word_counts(&text.repeat(2)));
}

fn a_task_has_its_submitters_rights_until_its_job_ends(
    cluster: &Cluster,
    owner: &str,
    other: &str,
) {
    let mut job = as_holder(
        cluster,
        other,
        "run streaming -input in -output out -reducer NONE -io keyonlytext -Dmapred.map.tasks=1",
    );
    as_holder(cluster, other, "fs -touchz in").ok();
    std::fs::write(
        cluster.local("probe"),
        "exec 2>&1; echo $SENGI_TOKEN; /proc/$PPID/exe fs -cat /user/owner/private; true",
    )
    .unwrap();
    job.args(["-file", "probe", "-mapper", "probe"]).ok();
    let printed = as_holder(cluster, other, "fs -cat out/part-00000").ok();
    assert!(
        printed.contains("Permission denied: user=other"),
        "{printed}"
    );
    let kept = printed.lines().next().unwrap();
    let folder = format!("/tmp/sengi-staging/{}", cluster.job(2).id());
    as_holder(cluster, owner, "fs -mkdir")
        .arg(&folder)
        .refused(&["Permission denied"]);
    cluster.fs.create_dir(&folder).unwrap();
    as_holder(cluster, kept, "fs -ls /").refused(&["job has ended"]);
    assert_eq!(
        [owner, other].map(|token| as_holder(cluster, token, "job list").ok().lines().count()),
        [2, 2]
    );
}

fn clients_without_credentials_are_told_why(cluster: &Cluster) {
    cluster.sengi("fs -ls /").refused(&["secure", "SENGI_CA"]);
    as_holder(cluster, "", "fs -ls /").refused(&["SENGI_TOKEN"]);
    as_holder(cluster, "cut-short", "fs -ls /").refused(&["malformed"]);
    cluster.sengi("admin keys foreign --host localhost").ok();
    as_holder(cluster, "", "fs -ls /")
        .env("SENGI_CA", "foreign/ca.pem")
        .refused(&["certificate"]);
    cluster
        .sengi("namenode --dir unused --bind 0.0.0.0")
        .refused(&["secure mode", "--insecure"]);
}

fn a_revoked_users_job_is_killed_and_its_token_ends(cluster: &Cluster) {
    let token = issue(cluster, "leaver");
    as_holder(cluster, &token, "fs -touchz in").ok();
    let mut command = as_holder(
        cluster,
        &token,
        "run streaming -input in -output out -reducer NONE -Dmapred.map.tasks=1",
    );
    let _client = command.args(["-mapper", "sleep 3600"]).start();
    let job = cluster.job(3);
    wait_until("its map runs", || job.attempts().unwrap().len() == 2);
    let minted = || {
        cluster
            .security
            .job_token("leaver", job.id().parse().unwrap())
            .unwrap()
    };
    as_holder(cluster, minted().reveal(), "fs -ls out").ok();

    cluster
        .script("sengi admin token revoke --user leaver")
        .ok();
    as_holder(cluster, minted().reveal(), "fs -ls /").refused(&["token"]);
    let status = job.wait().unwrap();
    assert!(status.state == JobState::Killed && status.failure.unwrap().contains("revoked"));
    assert_eq!(cluster.fs.find("/user/leaver/out").unwrap(), None);
}

fn revoked_tokens_stay_revoked(cluster: &Cluster, owner: &str, other: &str) {
    let id = Token::parse(owner).unwrap().claims().id;
    cluster
        .script(&format!(
            "sengi admin token revoke {id:x}; sengi admin backup saved; sengi admin token revoke --user other"
        ))
        .ok();
    cluster.manage("stop").ok();
    cluster.restart();
    for (token, user) in [(owner, "owner"), (other, "other")] {
        as_holder(cluster, token, "fs -ls /").refused(&["revoked"]);
        as_holder(cluster, &issue(cluster, user), "fs -ls /").ok();
    }
}

fn logs_hold_changes_and_refusals_and_no_secret(cluster: &Cluster, tokens: [&str; 2]) {
    cluster.manage("stop").ok();
    let audit = cluster.audit_log("namenode");
    let messages: Vec<serde_json::Value> = audit
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let has = |words: [&str; 2]| {
        messages.iter().any(|it| {
            words
                .iter()
                .all(|word| it["message"].as_str().unwrap().contains(word))
        })
    };
    assert!(
        has(["done user=\"owner\"", "AppendRequest"])
            && has(["refused user=\"other\"", "/user/owner/private"])
    );
    let logs = cluster.find_files(|name| name.ends_with(".log"));
    let all: String = logs
        .iter()
        .map(|file| std::fs::read_to_string(file).unwrap())
        .collect();
    let key = std::fs::read_to_string(cluster.folder.join("keys/cluster.key")).unwrap();
    assert!(
        all.contains("the NameNode is up")
            && tokens
                .iter()
                .chain([&key.trim()])
                .all(|secret| !all.contains(secret))
    );
}
