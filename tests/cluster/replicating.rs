//! Three controllers, `a`, `b` and `c`, each with files, a store and a loopback address of its own.

use std::sync::atomic::{AtomicU8, Ordering};

use nix::sys::signal::{Signal, kill};

use crate::harness::{Cluster, until};

const ALL: [&str; 3] = ["a", "b", "c"];
const REPLICATE: &str = "SlurmctldParameters=replicate";

struct Three {
    cluster: Cluster,
    /// The first three numbers of their addresses.
    network: String,
}

impl std::ops::Deref for Three {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// Runs a line on a controller's host. Other lines go through the agent.
fn on(host: &str, line: &str) -> String {
    format!("export ROTA_CONF=$HOME/../{host}/slurm.conf ROTA_RUN_DIR=$HOME/../{host}/run; {line}")
}

impl Three {
    /// The agent's own file names the first controller only.
    fn start(hosts: &[&str], settings: &str) -> Self {
        static CLUSTERS: AtomicU8 = AtomicU8::new(0);
        let pid = std::process::id();
        let network =
            format!("127.{}.{}", 1 + pid % 250, (pid / 250 % 30 * 8) as u8 + CLUSTERS.fetch_add(1, Ordering::Relaxed));
        let three = Self { cluster: Cluster::stopped(), network };
        three.write_files(hosts, hosts, settings);
        three.configure(&three.lines(&["a"], ""));
        hosts.iter().for_each(|host| three.start_controller(host));
        three.start_daemon("c1");
        three.await_output("sinfo -h -o %T", "idle");
        three
    }

    fn lines(&self, listed: &[&str], settings: &str) -> String {
        let line = |host: &&str| format!("SlurmctldHost={host}({}.{})\n", self.network, host.as_bytes()[0]);
        let hosts: String = listed.iter().map(line).collect();
        format!("{hosts}SlurmctldPort=16817\nNodeName=c1 CPUs=8 RealMemory=16000\n{settings}")
    }

    fn write_files(&self, hosts: &[&str], listed: &[&str], settings: &str) {
        for host in hosts {
            self.configure(&format!("StateSaveLocation={{root}}/{host}/state\n{}", self.lines(listed, settings)));
            self.ok(&format!("cd ..; mkdir -p {host}; cp -p cluster.key {host}; mv slurm.conf {host}"));
        }
    }

    fn start_controller(&self, host: &str) {
        self.start_line(host, &on(host, &format!("exec rota controller --name {host}")));
    }

    /// Waits until the leader sees these roles, in alphabetical order, and says who it is.
    #[track_caller]
    fn await_roles(&self, expected: &str) -> &'static str {
        until(|| {
            let hints = self.run("scontrol ping").stderr;
            let role = |host| hints.lines().find_map(|line| line.strip_prefix(&format!("scontrol: hint: {host} ")));
            let mut roles = ALL.map(|host| role(host).unwrap_or_default().split([':', ';', ',']).next().unwrap());
            let leader = roles.iter().position(|role| *role == "leads").map(|position| ALL[position]);
            roles.sort_unstable();
            leader.filter(|_| roles.join(", ") == expected).ok_or_else(|| format!("{expected}: {hints}"))
        })
    }

    fn await_all(&self) -> &'static str {
        self.await_roles("follows, follows, leads")
    }

    /// On a busy machine, an election may outlast a command's patience.
    fn submit_held(&self, name: &str) -> u32 {
        let line = format!("squeue -h -n {name} -o %i | grep . || sbatch --parsable -H -J {name} --wrap true");
        until(|| self.run(&line).stdout.trim().parse().map_err(|_| format!("{name} to be queued")))
    }
}

#[test]
fn the_leader_is_lost_with_its_disk_and_everything_carries_on() {
    let three = Three::start(&ALL, REPLICATE);
    let leader = three.await_all();
    let follower = ALL.into_iter().find(|host| *host != leader).unwrap();
    three.await_output(
        "scontrol ping",
        "Slurmctld(primary) at a is UP\nSlurmctld(backup1) at b is UP\nSlurmctld(backup2) at c is UP",
    );
    let held = three.submit_held("held");
    let waiting = [
        three.spawn(&on(follower, "srun sh -c 'echo >>srun; await test -e go; echo done'")),
        three.spawn("salloc sh -c 'echo >>salloc; await test -e go; srun echo done'"),
        three.spawn("sbatch -Q -W -o out --wrap 'echo >>sbatch; await test -e go; echo done' && cat out"),
    ];
    three.await_output("cat srun salloc sbatch | wc -l", "3");

    three.stop_daemon(leader, Signal::SIGKILL);
    three.ok(&format!("rm -r ../{leader}/state"));
    three.await_roles("does not answer, follows, leads");
    three.await_output(&format!("rota doctor | grep -c 'warning: controller {leader} does not answer'"), "1");
    three.write("go", "");
    for command in waiting {
        let ran = command.wait();
        assert_eq!((ran.status, ran.stdout.as_str()), (0, "done\n"), "{ran:?}");
    }
    assert_eq!(three.ok("cat srun salloc sbatch | wc -l"), "3");

    three.start_controller(leader);
    three.await_all();
    three.await_output(&format!("scontrol takeover {leader} && scontrol ping 2>&1 | grep -c '{leader} leads'"), "1");
    three.await_output("scontrol release 1; sacct -Xn -o state | xargs", "COMPLETED COMPLETED COMPLETED COMPLETED");
    assert_eq!(held, 1);
    three.await_output("scontrol takeover 3 2>&1 | grep -c 'there is no controller 3'", "1");
}

#[test]
fn a_leader_that_hangs_is_left_and_answers_for_nothing_afterwards() {
    let three = Three::start(&ALL, REPLICATE);
    let leader = three.await_all();
    three.submit_held("before");
    kill(three.pid(leader), Signal::SIGSTOP).unwrap();
    three.submit_held("after");
    let asked = three.spawn(&on(leader, "until squeue -h -o %j >names; do :; done; sort names | xargs"));
    kill(three.pid(leader), Signal::SIGCONT).unwrap();
    assert_eq!(asked.wait().stdout, "after before\n");
}

#[test]
fn the_page_and_the_metrics_show_who_leads_and_who_lags() {
    let three = Three::start(&ALL, &format!("{REPLICATE},http=127.0.0.1:0"));
    three.await_all();
    three.stop_daemon("c", Signal::SIGKILL);
    three.submit_held("missed");
    let get = |path: &str| {
        format!(
            "scontrol takeover b; port=$(grep -o 'http://127.0.0.1:[0-9]*' ../b.log | tail -1 | cut -d: -f3); \
             exec 3<>/dev/tcp/127.0.0.1/$port; printf 'GET {path} HTTP/1.0\\r\\nHost: localhost\\r\\n\\r\\n' >&3; cat <&3"
        )
    };
    let roles = "grep ^rota_controller_role | cut -d'\"' -f2,4 | tr '\"' ' ' | xargs";
    three.await_output(&format!("{} | {roles}", get("/metrics")), "a follows b leads c silent");
    let cells = "sed 's/<[^>]*>/ /g' | tr -s ' \\n' ' ' | grep -c 'a follows 0 .* b leads 0 .* c silent [1-9]'";
    three.await_output(&format!("{} | {cells}", get("/")), "1");
}

#[test]
fn a_lone_controller_turns_replication_on_and_off_and_on_under_a_job() {
    let three = Three::start(&["a"], "");
    let job = three.submit("--wrap 'echo >>starts; await test -e go'");
    three.await_state(job, "RUNNING");
    assert!(three.fails("scontrol takeover").contains("works alone"));

    for round in 0..2 {
        three.write_files(&ALL, &ALL, REPLICATE);
        three.ok("scontrol reconfigure");
        ["b", "c"].iter().for_each(|host| three.start_controller(host));
        three.await_all();
        three.await_output("scontrol takeover 2 && scontrol ping 2>&1 | grep -c 'c leads'", "1");
        three.submit_held(&format!("replicated{round}"));

        three.write_files(&ALL, &["a"], "");
        three.await_output("scontrol reconfigure && echo done", "done");
        three.await_output("scontrol ping 2>&1", "Slurmctld(primary) at a is UP");
        ["b", "c"].iter().for_each(|host| three.stop_daemon(host, Signal::SIGTERM));
        three.submit_held(&format!("alone{round}"));
    }
    three.write("go", "");
    three.await_state(job, "COMPLETED");
    assert_eq!(three.read("starts"), "\n");
    assert_eq!(three.ok("squeue -h -o %j | sort | xargs"), "alone0 alone1 replicated0 replicated1");
}

#[test]
fn the_configuration_in_force_outlasts_the_leader_whose_files_it_came_from() {
    let three = Three::start(&ALL, REPLICATE);
    three.await_all();
    let wait_time = "scontrol show config 2>/dev/null | grep ^WaitTime | xargs";
    three.write_files(&["a"], &ALL, &format!("{REPLICATE}\nWaitTime=7"));
    three.await_output("rota doctor | grep -c 'slurm.conf of controller a differs'", "1");
    three.await_output("scontrol takeover 0 && scontrol reconfigure 2>&1 | grep -c 'those on b, c differ'", "1");
    three.stop_daemon("a", Signal::SIGKILL);
    three.await_output(wait_time, "WaitTime = 7 sec");

    // As after a restart of a lone controller, once all have been started with the same files.
    three.write_files(&ALL, &ALL, &format!("{REPLICATE}\nWaitTime=9"));
    three.start_controller("a");
    for host in ["b", "c"] {
        three.await_all();
        three.stop_daemon(host, Signal::SIGTERM);
        three.start_controller(host);
    }
    three.await_output(wait_time, "WaitTime = 9 sec");
}

#[test]
fn wrong_addresses_in_a_reconfigure_cost_no_majority() {
    let three = Three::start(&ALL, REPLICATE);
    let leader = three.await_roles("follows, follows, leads");
    let wrong = format!("/^SlurmctldHost=[^{leader}]/s/[.]9\\([0-9]\\))/.19\\1)/");
    three.ok(&format!("sed -i.right '{wrong}' ../{leader}/slurm.conf; scontrol reconfigure"));
    three.await_roles("does not answer, does not answer, leads");
    three.await_state(three.submit("--wrap true"), "COMPLETED");
    three.ok(&format!("mv ../{leader}/slurm.conf.right ../{leader}/slurm.conf; scontrol reconfigure"));
    three.await_roles("follows, follows, leads");
}

#[test]
fn an_empty_second_controller_does_not_start_without_replication() {
    let three = Three::start(&["a"], "");
    three.write_files(&["b"], &["a", "b"], "");
    let said = three.fails(&on("b", "rota controller --name b"));
    assert!(said.contains("its store is empty") && said.contains("replicate"), "{said}");
}

#[test]
fn a_takeover_loses_no_completion_record_and_a_missing_script_is_named() {
    let settings = "JobCompType=jobcomp/script\nJobCompLoc={root}/record\nJobSubmitPlugins=lua";
    let three = Three::start(&ALL, &format!("{REPLICATE}\n{settings}"));
    let other = if three.await_roles("follows, follows, leads") == "a" { "b" } else { "a" };
    three.await_output("rota doctor | grep -c 'on controller .: JobSubmitPlugins names lua'", "3");
    let program = "#!/bin/sh\\ntouch $0.begun\\nuntil [ -e $0.go ]; do sleep 0.1; done\\necho $JOBID >>$0.log\\n";
    three.ok(&format!("printf '{program}' >../record; chmod +x ../record"));
    let jobs = [(); 2].map(|()| three.submit("--wrap true"));
    jobs.into_iter().for_each(|job| three.await_state(job, "COMPLETED"));
    three.await_output("ls ../record.begun", "../record.begun");
    three.ok(&format!("scontrol takeover {other}; touch ../record.go"));
    three.await_output("sort ../record.log | xargs", "1 2");
}

#[test]
fn a_survivor_answers_nothing_until_it_is_made_the_only_controller() {
    let three = Three::start(&ALL, REPLICATE);
    let survivor = three.await_all();
    let job = three.submit("--wrap 'echo >>starts; await test -e go'");
    three.await_state(job, "RUNNING");
    three.await_output("rota recover 2>&1 | grep -c 'nothing is to be recovered'", "1");
    three.await_all();
    let gone = Vec::from_iter(ALL.into_iter().filter(|host| *host != survivor));
    gone.iter().for_each(|host| three.stop_daemon(host, Signal::SIGKILL));
    three.await_output(&on(survivor, "scontrol ping 2>&1 | grep -c -e DOWN -e 'no majority'"), "3");

    assert!(three.ok(&on(survivor, "rota recover --dry-run")).contains("would be the only controller"));
    assert!(three.ok(&on(survivor, "rota recover")).contains("Jobs after 1 are unknown"));
    assert_eq!(three.submit_held("later"), 10_002);
    gone.iter().for_each(|host| three.start_controller(host));
    three.await_all();
    three.write("go", "");
    three.await_state(job, "COMPLETED");
    assert_eq!(three.read("starts"), "\n");
    assert_eq!(three.ok("ls ../?/state/rota.redb.replaced-1 | wc -l"), "2");

    three.await_all();
    three.await_output("scontrol shutdown; ls ../?/run/controller.sock | wc -l", "0");
}
