//! The console's pages as plain HTTP. What needs a browser is in the suite `peers`.

use std::collections::BTreeSet;

use sengi_integration::{Cluster, Run, http, repository, wait_until};

use crate::{store_input, troubled};

fn get(cluster: &Cluster, target: &str) -> http::Reply {
    http::request(&cluster.address, &format!("GET {target}"), &[], b"")
}

#[track_caller]
fn page(cluster: &Cluster, target: &str) -> String {
    let reply = get(cluster, target);
    assert_eq!(reply.status, 200, "{}", reply.text());
    reply.text()
}

/// All that stands between these two.
fn between<'a>(text: &'a str, before: &str, after: &str) -> Vec<&'a str> {
    let parts = text.split(before).skip(1);
    parts
        .map(|part| part.split(after).next().unwrap())
        .collect()
}

fn link(page: &str, label: &str) -> Option<String> {
    let (before, _) = page.split_once(&format!(r#"">{label}</a>"#))?;
    Some(before.rsplit('"').next()?.replace("&amp;", "&"))
}

/// What `rows` finds on this page, and on each that the link with this label leads to.
fn follow(
    cluster: &Cluster,
    start: &str,
    label: &str,
    rows: impl Fn(&str) -> Vec<&str>,
) -> Vec<Vec<String>> {
    let mut pages = Vec::new();
    let mut target = Some(start.to_owned());
    while let Some(next) = target {
        let text = page(cluster, &next);
        pages.push(rows(&text).into_iter().map(str::to_owned).collect());
        target = link(&text, label);
    }
    pages
}

#[test]
fn a_large_folder_is_searched_sorted_and_paged_both_ways() {
    let cluster = Cluster::start("--nodes 1");
    let mut files: Vec<(usize, String)> = (0..450)
        .map(|number| (number * 7 % 5, format!("f{number:03}")))
        .collect();
    sengi_base::parallel::map(files.clone(), 8, |(size, name)| {
        cluster
            .fs
            .write(&format!("/many/{name}"), &vec![b'x'; size])
            .unwrap()
    });
    cluster
        .script("sengi admin snapshot allow /many; sengi fs -createSnapshot /many old")
        .ok();
    files.sort_by(|a, b| b.cmp(a));
    let by_size: Vec<String> = files
        .into_iter()
        .map(|(_, name)| name[1..].to_owned())
        .collect();
    let mut by_name = by_size.clone();
    by_name.sort();
    fn names(page: &str) -> Vec<&str> {
        between(page, r#"class="name">f"#, "<")
    }

    for folder in ["/many", "/many/.snapshot/old"] {
        for (sorting, expected) in [("", &by_name), ("&sort=size&descending=true", &by_size)] {
            let first = format!("/files?path={folder}{sorting}");
            assert_eq!(follow(&cluster, &first, "Next", names).concat(), *expected);
            let last = link(&page(&cluster, &first), "Last").unwrap();
            let mut backwards = follow(&cluster, &last, "Previous", names);
            backwards.reverse();
            assert_eq!(backwards.concat(), *expected);
            assert!(page(&cluster, &last).contains("251 to 450 of 450"));
        }
    }
    assert_eq!(
        names(&page(&cluster, "/files?path=/many&find=F44")),
        by_name[440..]
    );
    assert_eq!(get(&cluster, "/files?path=/many&sort=colour").status, 400);
}

#[test]
fn snapshots_trash_quotas_acls_and_kinds_of_file_are_visible() {
    let cluster = Cluster::start("--nodes 1 -Dfs.trash.interval=60");
    let script = r#"
        echo '{"word": "<b>a  b</b>", "amount": 12345678901234567}' >rows; gzip -k rows; printf 'a\0b' >odd
        sengi fs -mkdir /data; sengi fs -put rows rows.gz odd /data
        sengi run streaming -input /data/rows -output /table -mapper cat -reducer NONE -io keyonlytext \
            -outputformat parquet -Dsengi.output.schema='word string, amount long' -Dmapreduce.job.maps=1
        sengi fs -mv '/table/part-*' '/data/t[1].parquet'
        sengi fs -cat '/data/t*.parquet' | head -c 100 >cut; sengi fs -put cut /data
        sengi admin snapshot allow /data; sengi fs -createSnapshot /data before
        sengi admin quota /data --names 50 --space 1t
        sengi fs -setfacl -m user:ann:r-x /data
        sengi fs -rm /data/rows"#;
    cluster.script(script).ok();
    let user = sengi_base::linux::account_name();
    for (path, words) in [
        ("/".to_owned(), &["Your trash", "1 snapshot", ">ACL<"][..]),
        (
            "/data".to_owned(),
            &[
                "of a quota of 50",
                "of a quota of 1 TiB",
                "user:ann:r-x",
                "1 snapshot",
            ],
        ),
        (
            "/data/.snapshot/before/rows".to_owned(),
            &["This is in the snapshot", "&lt;b&gt;"],
        ),
        (
            format!("/user/{user}/.Trash/Current/data/rows"),
            &["This is the trash of", ">/data/rows<", "60 min"],
        ),
        (
            "/data/rows.gz".to_owned(),
            &["application/gzip", "a sound replica"],
        ),
        ("/data/odd".to_owned(), &["a binary file of no known type"]),
        (
            "/data/cut".to_owned(),
            &["It is a Parquet file", r#"class="alert""#],
        ),
    ] {
        let text = page(&cluster, &format!("/files?path={path}"));
        for word in words {
            assert!(text.contains(word), "{word} is not in {text}");
        }
    }
    let text = page(&cluster, "/files?path=/data/t%5B1%5D.parquet");
    let cells = between(
        text.split(r#"aria-label="Rows""#).nth(1).expect(&text),
        r#"class="name">"#,
        "<",
    );
    assert_eq!(
        cells,
        [
            "word",
            "amount",
            "&lt;b&gt;a  b&lt;/b&gt;",
            "12345678901234567"
        ]
    );
}

#[test]
fn mistakes_get_pages_that_explain() {
    let cluster = Cluster::start("--nodes 1");
    for (line, status, words) in [
        (
            "GET /dfshealth.html",
            404,
            "There is no page at /dfshealth.html",
        ),
        ("GET /sign-in", 405, "only takes a form"),
        ("POST /files", 405, "changes nothing"),
        ("GET /files?path=/absent", 404, ">/absent: "),
        ("GET /download?path=/absent", 404, ">/absent: "),
    ] {
        let reply = http::request(&cluster.address, line, &[], b"");
        assert!(
            reply.status == status && reply.text().contains(words),
            "{line}: {}",
            reply.text()
        );
    }
    for (place, expected) in [
        ("/jobs%3Fstate%3Dfailed", "/jobs?state=failed"),
        ("//elsewhere.test/", "/"),
        ("https://elsewhere.test/", "/"),
    ] {
        let reply = http::request(
            &cluster.address,
            "POST /sign-in",
            &[],
            format!("place={place}").as_bytes(),
        );
        assert_eq!(reply.header("location"), Some(expected));
    }
}

#[test]
fn a_table_whose_rows_are_left_out_says_so() {
    let cluster = Cluster::start("--nodes 1");
    let rows = format!(
        "{{\"word\": \"short\"}}\n{{\"word\": \"{}\"}}\n",
        "€".repeat(2 << 20)
    );
    cluster.fs.write("/rows", rows.as_bytes()).unwrap();
    let script = "sengi run streaming -input /rows -output /table -mapper cat -reducer NONE -io keyonlytext \
            -outputformat parquet -Dsengi.output.schema='word string' -Dmapreduce.job.maps=1
        sengi fs -mv '/table/part-*' /table.parquet";
    cluster.script(script).ok();
    let text = page(&cluster, "/files?path=/table.parquet");
    assert!(
        text.contains(">short<") && text.contains("too large to show in full"),
        "{text}"
    );
}

#[test]
fn a_dead_node_is_remembered_until_it_is_removed() {
    let cluster = Cluster::start("--nodes 2 --masters 3 -Dsengi.node.timeout=2s");
    let is_dead = || get(&cluster, "/").text().contains("Dead: node-2.");
    cluster
        .sengi("admin remove-node node-2")
        .refused(&["node-2 is not dead"]);
    cluster
        .sengi("admin remove-node node-9")
        .refused(&["no DataNode is called node-9"]);
    cluster.kill("node-2");
    wait_until("it is dead", is_dead);
    cluster.script("hdfs dfsadmin -saveNamespace").ok();

    // `cluster start` would start the node too.
    let mut namenodes = Vec::new();
    for (number, address) in (1..).zip(&cluster.masters) {
        cluster.kill(&format!("namenode-{number}"));
        let (host, port) = address.split_once(':').unwrap();
        let options = format!(
            "-Dsengi.masters={} -Dsengi.node.timeout=2s",
            cluster.masters.join(",")
        );
        namenodes.push(cluster.sengi(&format!(
            "namenode {options} --bind {host} --port {port} --dir cluster/namenode-{number}"
        )));
    }
    let _running: Vec<_> = namenodes.iter_mut().map(Run::start).collect();
    wait_until("the NameNodes are back", || {
        cluster.sengi("admin report").outcome().code == Some(0)
    });
    wait_until("it is still dead", is_dead);
    assert!(page(&cluster, "/").contains("sengi admin remove-node NODE"));

    cluster.sengi("admin remove-node node-2").ok();
    assert!(!page(&cluster, "/").contains("node-2"));
    cluster.sengi("admin masters transfer").ok();
    assert_eq!(cluster.report()["nodes"].as_array().unwrap().len(), 1);
}

#[test]
fn a_lost_tasktracker_without_a_datanode_is_a_problem_until_it_is_removed() {
    let cluster = Cluster::start("--nodes 1 -Dsengi.node.timeout=2s");
    let tracker = cluster
        .sengi("tasktracker --node compute --dir compute")
        .start();
    wait_until("it has registered", || {
        cluster
            .script("yarn node -list")
            .ok()
            .contains("Total Nodes:2")
    });
    cluster
        .sengi("admin remove-node compute")
        .refused(&["is not lost"]);
    drop(tracker);
    wait_until("it is lost", || {
        page(&cluster, "/").contains("The TaskTracker is gone from compute.")
    });
    cluster.sengi("admin remove-node compute").ok();
    assert!(!page(&cluster, "/").contains("compute."));
    let metrics = http::request(&cluster.address_of("jobtracker"), "GET /metrics", &[], b"");
    assert!(metrics.text().contains("sengi_lost_tasktrackers 0"));
}

#[test]
fn a_failed_job_shows_all_its_attempts_and_all_of_a_log() {
    let cluster = Cluster::start("--nodes 1");
    store_input(&cluster, 2);
    let trouble = "-Dmapreduce.map.maxattempts=100 -Dtest.map.*.*=error:no";
    troubled(&cluster, &format!("/in /out {trouble}"))
        .outcome()
        .failed_with(&["no"]);
    let id = cluster.job(1).id();
    let text = page(&cluster, &format!("/job?id={id}"));
    assert!(text.contains("not written") && !text.contains("/files?path"));
    let failures = cluster.job(1).status().unwrap().failed_attempts as usize;
    let all = link(&text, &format!("All {failures} failed attempts")).unwrap();
    let listed = follow(&cluster, &all, "Next", |page| {
        between(page, r#"<tr id=""#, "\"")
    });
    assert_eq!(BTreeSet::from_iter(listed.concat()).len(), failures);

    troubled(
        &cluster,
        "/in /logged -Dmapreduce.job.maps=1 -Dtest.map.*.*=print:300000",
    )
    .ok();
    let id = cluster.job(2).id();
    let attempts = page(&cluster, &format!("/attempts?id={id}&kind=map"));
    let log = link(&attempts, "map 0").unwrap();
    assert!(page(&cluster, &log).contains("\n300000\n</pre>"));
    let first = link(&page(&cluster, &log), "First").unwrap();
    let parts = follow(&cluster, &first, "Next", |page| {
        between(page, "<pre>\n", "</pre>")
    });
    let expected: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    assert!(parts.concat().concat() == expected);

    for (filter, count) in [
        ("state=failed", 1),
        ("find=LOGGED", 1),
        ("user=nobody", 0),
        ("queue=default", 2),
    ] {
        assert_eq!(
            page(&cluster, &format!("/jobs?{filter}"))
                .matches("<tr id=")
                .count(),
            count,
            "{filter}"
        );
    }
}

#[test]
fn attempts_sort_by_what_they_read_and_maps_without_blocks_have_no_locality() {
    let cluster = Cluster::start("--nodes 1");
    for (name, content) in [("few", "a long line of words\n"), ("many", "a\nb\nc\n")] {
        cluster
            .fs
            .write(&format!("/in/{name}"), content.as_bytes())
            .unwrap();
    }
    cluster
        .sengi("run wordcount -Dmapreduce.job.maps=1 /in /out")
        .ok();
    for (column, expected) in [
        ("records_in", ["many", "few"]),
        ("bytes_in", ["few", "many"]),
    ] {
        let text = page(
            &cluster,
            &format!(
                "/attempts?id={}&kind=map&sort={column}",
                cluster.job(1).id()
            ),
        );
        assert_eq!(between(&text, ">/in/", "<"), expected);
        assert_eq!(text.matches("on its node").count(), 2);
    }
    cluster.sengi("run teragen 10 /generated").ok();
    cluster
        .sengi("run streaming -inputformat NLineInputFormat -input /in -output /lines -mapper cat")
        .ok();
    for job in [2, 3] {
        let text = page(&cluster, &format!("/job?id={}", cluster.job(job).id()));
        assert!(
            text.contains("map 0") && !text.contains("elsewhere"),
            "{text}"
        );
    }
}

#[test]
fn each_problem_has_an_alert_whose_metrics_exist() {
    let rules = std::fs::read_to_string(repository().join("deploy/alerts.yml")).unwrap();
    let console = std::fs::read_to_string(repository().join("web/src/console/health.rs")).unwrap();
    let mut problems = BTreeSet::from_iter(between(&console, "\"Sengi", "\""));
    // Without one, there is no console.
    problems.insert("NoNameNode");
    assert_eq!(
        BTreeSet::from_iter(between(&rules, "alert: Sengi", "\n")),
        problems
    );

    let cluster = Cluster::start("--nodes 1");
    let mut served = String::new();
    for daemon in ["namenode", "jobtracker", "datanode-1"] {
        served += &http::request(&cluster.address_of(daemon), "GET /metrics", &[], b"").text();
    }
    let words = rules.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    for metric in words.filter(|word| word.starts_with("sengi_")) {
        assert!(served.contains(&format!("# TYPE {metric} ")), "{metric}");
    }
}
