//! Who gets a free slot.

use std::time::Duration;

use sengi_client::{JobHandle, JobState, TaskKind};
use sengi_integration::simulator::{Workload, simulate};
use sengi_integration::{Cluster, Run, wait_until};

use crate::{store_input, troubled};

const ONE_SLOT: &str =
    "--nodes 1 -Dmapred.tasktracker.map.tasks.maximum=1 -Dmapreduce.map.speculative=false";

fn map_starts(job: &JobHandle) -> Vec<u64> {
    job.wait()
        .and_then(|_| job.attempts())
        .unwrap()
        .iter()
        .filter(|it| it.kind == TaskKind::Map)
        .map(|it| it.start_ms)
        .collect()
}

#[test]
fn jobs_run_by_priority_and_then_in_order() {
    let cluster = Cluster::start(ONE_SLOT);
    let gate = cluster.local("gate");
    store_input(&cluster, 2);
    let jobs = [1, 2, 3].map(|number| {
        let client = troubled(
            &cluster,
            &format!("/in /{number} -Dtest.map.*.*=wait-for:{}", gate.display()),
        )
        .start();
        wait_until("it is set up", || {
            cluster.job(number).status().unwrap().state == JobState::Running
        });
        (cluster.job(number), client)
    });
    cluster
        .sengi(&format!("job priority {} HIGH", jobs[2].0.id()))
        .ok();
    std::fs::write(gate, "").unwrap();
    let [first, second, urgent] = jobs.map(|(job, _client)| map_starts(&job));
    assert!([first[0], urgent[0], urgent[1], first[1], second[0]].is_sorted());
}

#[test]
fn under_fair_sharing_a_late_user_gets_the_next_slot() {
    let cluster = Cluster::start(&format!(
        "{} -Dsengi.scheduler.policy=fair",
        ONE_SLOT.replace("=1", "=2")
    ));
    store_input(&cluster, 4);
    let gate = |name: &str| format!("wait-for:{}", cluster.local(name).display());
    let _early = troubled(
        &cluster,
        &format!(
            "/in out -Dtest.map.0.*={} -Dtest.map.*.*={}",
            gate("first"),
            gate("rest")
        ),
    )
    .start();
    wait_until("it holds both slots", || {
        cluster.job(1).attempts().unwrap().len() == 3
    });
    let late = cluster
        .sengi("run wordcount /in out")
        .env("HADOOP_USER_NAME", "late")
        .start();
    wait_until("the second job is set up", || {
        cluster.job(2).status().unwrap().state == JobState::Running
    });
    std::fs::write(cluster.local("first"), "").unwrap();
    late.finish().succeeded();
    assert_eq!(cluster.job(1).status().unwrap().state, JobState::Running);
}

#[test]
fn a_busy_simulated_cluster_keeps_its_locality_at_no_cost_in_time() {
    let workload = Workload {
        seed: 1,
        nodes: 1000,
        load: 0.9,
        span: Duration::from_secs(300),
        hog: None,
    };
    let run =
        |settings: &str| simulate(workload, &format!("sengi.scheduler.policy=fair {settings}"));
    let delayed = run("");
    let eager = run("sengi.scheduler.delay=0");
    assert!(delayed.node_local_percent >= 98.0, "{delayed:?}");
    assert!(
        delayed.mean_job_seconds <= eager.mean_job_seconds,
        "{delayed:?} {eager:?}"
    );
}

#[test]
fn a_simulated_hog_hardly_slows_small_jobs() {
    let run = |hog| {
        let workload = Workload {
            seed: 1,
            nodes: 1000,
            load: 0.5,
            span: Duration::from_secs(600),
            hog,
        };
        simulate(workload, "sengi.scheduler.preempt-after=10s")
    };
    let quiet = run(None);
    let hogged = run(Some(Duration::from_secs(60)));
    let slowdown = hogged.p95_small_job_seconds / quiet.p95_small_job_seconds;
    assert!(slowdown <= 1.5, "{quiet:?} {hogged:?}");
    assert!(hogged.node_local_percent >= 98.0, "{hogged:?}");
    assert!(hogged.busy_percent >= 99.0, "{hogged:?}");
    assert!(hogged.lost_percent <= 5.0, "{hogged:?}");
}
