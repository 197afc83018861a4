//! What a site loses by a word that rota passes over. Any other such word only tunes a part of Slurm that is not here.

use std::path::Path;

use super::syntax::Warnings;

/// Words, with blanks between, and what goes without them.
const WORDS: &[(&str, &str)] = &[
    ("enable_configless", "no host is sent the configuration; agents need only SlurmctldHost and cluster.key"),
    ("enable_nss_slurm", "nodes do not answer for users through nss_slurm; give them the site's directory"),
    ("user_resv_delete", "give each such reservation Flags=USER_DELETE"),
    ("allow_user_triggers", "there is no strigger"),
    ("node_reg_mem_percent", "a node may report 5% less memory than its RealMemory, and no other share"),
    ("serial", "the prologs and epilogs of several jobs may run on a node at once; use flock in them"),
    ("runinjob", "prologs and epilogs run outside the job's cgroup"),
    ("deferbatch", "a batch script starts when its own node's Prolog is done, and its steps wait for the others"),
    ("forcerequeueonfail", "a job with --no-requeue fails when its Prolog does"),
    ("nohold_on_prolog_fail", "a job whose launch fails again and again is held"),
    ("sbatch_wait_nodes salloc_wait_nodes", "a job always waits for all of its nodes to boot"),
    ("max_array_tasks", "an array may have as many tasks as MaxArraySize has indexes"),
    ("max_powered_nodes", "nothing caps how many nodes are on; set GrpTRES=node= on a partition's QOS"),
    ("requeue_on_resume_failure", "a job with --no-requeue fails when one of its nodes does not boot"),
    ("assoc_limit_stop", "jobs may start behind one that a limit holds back"),
    ("bf_min_prio_reserve", "set MinPrioThreshold on the QOS or association"),
    ("pack_serial_at_end bf_busy_nodes", "nodes are picked by weight and then by the tightest fit"),
    ("max_script_size max_submit_line_size", "rota's own limits on size hold; job_submit.lua can set lower ones"),
    (
        "preempt_youngest_first youngest_first preempt_strict_order strict_order",
        "victims are picked in rota's own order",
    ),
    ("min_exempt_priority", "no priority exempts a job from preemption"),
    ("cr_pack_nodes", "tasks are spread over a job's nodes; use srun -m pack"),
    ("enforce_binding_gres", "use --gres-flags=enforce-binding"),
    ("autobind cores sockets threads", "tasks are bound as srun --cpu-bind says"),
    ("slurmdoffspec", "the agent may run on the CPUs that are kept for the system"),
    ("oomkillstep", "a task that runs out of memory does not end its step; use --kill-on-bad-exit"),
    ("mem_sort", "memory is not sorted before a step"),
    ("test_exec", "a missing program is found out on the nodes"),
    ("numa_node_as_socket l3cache_as_socket", "sockets are the kernel's packages"),
    ("nojobs nosteps", "all jobs and steps are recorded"),
    ("incr_only calculate_running max_tres_gres", "priorities and billing follow the usual rules"),
];

pub fn of_word(word: &str) -> Option<&'static str> {
    let names_it = |words: &str| words.split(' ').any(|known| known.eq_ignore_ascii_case(word));
    WORDS.iter().find(|(words, _)| names_it(words)).map(|(_, loss)| *loss)
}

/// Deeper includes are a loop.
const DEEPEST: u32 = 8;

/// Names each SPANK plugin that `plugstack.conf` and its includes load.
pub fn of_plugstack(path: &Path, depth: u32, warnings: &mut Warnings) {
    let Ok(bytes) = std::fs::read(path) else { return };
    for (number, line) in (1..).zip(String::from_utf8_lossy(&bytes).lines()) {
        let mut words = line.trim_start_matches('\u{feff}').split('#').next().unwrap_or_default().split_whitespace();
        match (words.next().map(str::to_ascii_lowercase).as_deref(), words.next()) {
            (Some("include"), Some(pattern)) if depth < DEEPEST => {
                for included in super::matching(&path.with_file_name("").join(pattern)) {
                    of_plugstack(&included, depth + 1, warnings);
                }
            }
            (Some(need @ ("required" | "optional")), Some(plugin)) => {
                let loss = match plugin {
                    _ if plugin.contains("pyxis") => {
                        "its --container options are built in, and run Apptainer, not enroot"
                    }
                    _ => "jobs run without it, and its options are refused; Prolog or TaskProlog may do its work",
                };
                let text =
                    format!("{}:{number}: the {need} SPANK plugin {plugin} is not loaded: {loss}", path.display());
                warnings.add_general("PlugStackConfig", text);
            }
            _ => {}
        }
    }
}
