//! The manual and the scripts agree with the code.

use std::process::Command;

use sengi_integration::manual::{Home, blocks};
use sengi_integration::{Cluster, Run, program, repository};

#[test]
fn the_settings_page_lists_what_the_code_reads() {
    let mut page = "# Settings\n\nA setting comes from `-D name=value` or from a file given with `--config`. Clients and jobs take the cluster's\n\
        settings as their defaults. Sizes take suffixes, as in `64k` or `1g`, and so do times, as in `500ms` or `3s`.\n\
        Names that are not listed here are passed on to tasks, unless they start with `sengi.`. Those of Hadoop that\n\
        sengi does not read are [at the end](#hadoops-other-settings).\n\n\
        | Name, and older names | Default | Meaning |\n|---|---|---|\n".to_owned();
    for setting in sengi_base::settings::ALL {
        let names: Vec<String> = [&[setting.name], setting.old_names]
            .concat()
            .iter()
            .map(|name| format!("`{name}`"))
            .collect();
        page += &format!(
            "| {} | {} | {} |\n",
            names.join("<br>"),
            setting.default.escape_debug(),
            setting.about.trim()
        );
    }
    page += "\n## Hadoop's other settings\n\nThese get one warning, unless their value asks for nothing. So does a near miss of a name above, and any other name\n\
        under `dfs.`, `mapreduce.`, `mapred.` or `stream.`, except those that only tune Java, YARN or Hadoop's own daemons.\n\n\
        | Name | In sengi |\n|---|---|\n";
    for entry in sengi_base::settings::UNHEEDED {
        page += &format!("| `{}` | {} |\n", entry.names.join("`<br>`"), entry.instead);
    }
    let path = repository().join("docs/settings.md");
    if std::env::var_os("WRITE_DOCS").is_some() {
        std::fs::write(&path, &page).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == page,
        "run this test with WRITE_DOCS=1"
    );
}

#[test]
fn the_demo_runs_many_maps() {
    let printed = Command::new(repository().join("scripts/demo"))
        .env("SENGI", program("sengi-under-test"))
        .ok();
    assert!(
        printed.contains("of 24 maps node-local") && printed.contains("The commonest words"),
        "{printed}"
    );
}

#[test]
fn the_readmes_cluster_counts_words() {
    let [_, _, session] = blocks("README.md", "sh").try_into().unwrap();
    // The suite `packages` runs this line.
    let session = session
        .strip_prefix("cargo install --locked --path cli\n")
        .unwrap();
    let home = Home::make();
    std::fs::write(home.path("README.md"), "b a b\n").unwrap();
    assert!(home.follow(session).ok().contains("a\t1\nb\t2\n"));
}

#[test]
fn the_page_on_operations_can_be_followed() {
    let [one_machine, three_masters, backup] =
        blocks("docs/operations.md", "sh").try_into().unwrap();
    let home = Home::make();
    home.follow(&one_machine).ok();
    home.follow("sengi cluster start").ok();
    home.go_on("echo kept | sengi fs -put - /file").ok();
    home.go_on(&backup).ok();
    let listed = home.follow(&three_masters).ok();
    assert_eq!(listed.matches("standby").count(), 2, "{listed}");
    assert_eq!(home.go_on("sengi fs -cat /file").ok(), "kept\n");
}

#[test]
fn the_shells_examples_work() {
    let [examples] = blocks("docs/shell.md", "sh").try_into().unwrap();
    let cluster = Cluster::start("--nodes 1");
    let other = Cluster::start("--nodes 1");
    cluster
        .script("mkdir logs; echo line >logs/2026-01-31; echo big | gzip >big.gz")
        .ok();
    let listed = cluster
        .script(&examples.replace("other:8020", &other.address))
        .ok();
    assert!(listed.contains("/logs/2026-01-31"), "{listed}");
    assert_eq!(cluster.fs.read("big.txt").unwrap(), b"big\n");
    assert_eq!(other.fs.read("/logs/2026-01-31").unwrap(), b"line\n");
}

#[test]
fn the_shell_commands_on_the_page_on_upgrading_work() {
    let cluster = Cluster::start("--nodes 1");
    let counted = cluster.sengi("fs -count -q /").ok();
    assert!(counted.contains("9223372036854775807"), "{counted}");

    cluster.sengi("fs -mkdir -p /user/a /user/b").ok();
    cluster.script("sengi fs -chmod 700 '/user/*'").ok();
    let modes = cluster.sengi("fs -stat %a /user/a /user/b").ok();
    assert_eq!(modes, "700\n700\n");
}
