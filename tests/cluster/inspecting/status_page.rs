//! The status page and the metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

use super::{FOREVER, cluster};
use crate::harness::Cluster;

const HOSTILE_NAME: &str = "<img src=x onerror=\"document.title=1\">";

/// With a running job and a waiting one, and the address that the page is served on.
fn serving(more_settings: &str) -> (Cluster, String) {
    let cluster = cluster(&format!("SlurmctldParameters=http=127.0.0.1:0\n{more_settings}"));
    cluster.submit(&format!("-J '{HOSTILE_NAME}' -p gpu --gres=gpu:3 -t 60 --export=ALL,TOKEN=secret {FOREVER}"));
    cluster.await_state(1, "RUNNING");
    cluster.submit(&format!("-J second -p gpu --gres=gpu:2 -t 60 {FOREVER}"));
    let address = cluster.ok("grep -o 'http://[0-9.:]*' ../controller.log | cut -d/ -f3");
    (cluster, address)
}

fn ask(address: &str, request_line: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.write_all(format!("{request_line} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes()).unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    answer
}

#[test]
fn the_metrics_count_nodes_jobs_and_gpus() {
    let (_cluster, address) = serving("");
    let metrics = ask(&address, "GET /metrics");
    let samples = [
        r#"rota_nodes{state="idle"} 2"#,
        r#"rota_node_resources{node="g1",resource="gres/gpu"} 4"#,
        r#"rota_node_resources_allocated{node="g1",resource="gres/gpu"} 3"#,
        r#"rota_jobs_waiting{partition="gpu",reason="Resources"} 1"#,
        r#"rota_job_events_total{event="submitted"} 2"#,
    ];
    for sample in samples {
        assert!(metrics.lines().any(|line| line.trim_end_matches(".0") == sample), "{sample} in {metrics}");
    }
}

#[test]
fn the_metrics_count_the_nodes_of_a_hidden_partition_and_do_not_name_them() {
    let (cluster, address) = serving("");
    cluster.ok("scontrol update partition=gpu Hidden=YES");
    let metrics = ask(&address, "GET /metrics");
    assert!(metrics.contains(r#"node="c1""#) && !metrics.contains(r#"node="g1""#), "{metrics}");
    assert!(metrics.contains(r#"rota_nodes{state="mixed"} 1"#), "{metrics}");
}

#[test]
fn the_page_shows_users_text_as_text_and_no_secrets() {
    let (_cluster, address) = serving("");
    let page = ask(&address, "GET /");
    assert!(page.starts_with("HTTP/1.1 200") && page.contains("content-security-policy: default-src 'none'"), "{page}");
    assert!(page.contains("second") && page.contains("img src=x") && !page.contains("<img"), "{page}");
    assert!(!page.contains("secret") && !page.contains("await false"), "{page}");
}

#[test]
fn jobs_are_found_by_a_node_with_capitals_in_its_name() {
    let (cluster, address) = serving("NodeName=Big1 CPUs=2 RealMemory=1000\nPartitionName=wide Nodes=Big1");
    let job = cluster.submit(&format!("-J sought -p wide {FOREVER}"));
    cluster.await_state(job, "RUNNING");
    let page = ask(&address, "GET /jobs?q=Big1");
    assert!(page.contains("sought") && !page.contains("img src"), "{page}");
}

#[test]
fn private_jobs_keep_their_place_in_the_plan_and_nothing_else() {
    let (cluster, address) = serving("PrivateData=jobs,usage");
    let (page, metrics) = (ask(&address, "GET /"), ask(&address, "GET /metrics"));
    assert!(page.contains("private: running") && !page.contains("second") && !page.contains("img src"), "{page}");
    assert!(!metrics.contains(&format!("user=\"{}\"", cluster.ok("id -un"))), "{metrics}");
    assert!(metrics.contains("rota_queue_jobs{state=\"pending\"} 1"), "{metrics}");
}

#[test]
fn a_private_reservation_is_not_named_by_the_jobs_that_wait_for_it() {
    let (cluster, address) = serving("PrivateData=reservations");
    cluster.ok("scontrol create reservation=audit start=now duration=60 nodes=c[1-2] users=root");
    cluster.submit("--wrap true");
    let page = ask(&address, "GET /");
    assert!(page.contains("ReqNodeNotAvail") && !page.contains("audit"), "{page}");
}

#[test]
fn nothing_else_is_served_and_an_idle_client_blocks_no_other() {
    let (_cluster, address) = serving("");
    let _idle = TcpStream::connect(&address).unwrap();
    assert!(ask(&address, "GET /other").starts_with("HTTP/1.1 404"));
    assert!(ask(&address, "POST /").starts_with("HTTP/1.1 405"));
    assert!(ask(&address, "not a request").starts_with("HTTP/1.1 400"));
}

const PAGES: [&str; 12] = [
    "/",
    "/jobs",
    "/jobs?state=waiting",
    "/jobs?state=ended&q=3",
    "/job/1",
    "/job/3",
    "/nodes",
    "/node/g1",
    "/gpus",
    "/plan",
    "/shares",
    "/history",
];

fn all_pages(address: &str) -> String {
    PAGES.iter().map(|path| ask(address, &format!("GET {path}"))).collect()
}

#[test]
fn no_page_has_what_private_data_keeps() {
    let (cluster, address) = serving("");
    cluster.ok("sbatch -W -J third --wrap true");
    let user = format!("user/{}", cluster.ok("id -un"));
    let kept =
        [("jobs", &["img src", "second", "third"][..]), ("nodes", &["node/g1", "a100"]), ("usage", &["CPU-hours"])];
    let open = all_pages(&address);
    assert!(
        open.contains(&user) && kept.iter().flat_map(|(_, words)| *words).all(|word| open.contains(word)),
        "{open}"
    );
    for (kind, words) in kept {
        cluster.ok(&format!(
            "sed -i /^PrivateData/d ../slurm.conf; echo PrivateData={kind} >>../slurm.conf; scontrol reconfigure"
        ));
        let pages = all_pages(&address);
        words.iter().for_each(|word| assert!(!pages.contains(word), "{word} under PrivateData={kind}: {pages}"));
    }
}

#[test]
fn the_plan_offers_only_what_a_partition_allows() {
    let (cluster, _) = serving("");
    cluster.ok("scontrol update partition=main MaxTime=90");
    assert!(cluster.ok("rota plan -w c1").ends_with("for up to 1:30:00"));
    cluster.ok("scontrol update partition=main State=DOWN");
    assert!(!cluster.ok("rota plan -w c1").contains("CPUs,"));
}
