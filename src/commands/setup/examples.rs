//! The examples in the manuals.

pub const CONFIGURATION: &str = "\
ClusterName=lab
SlurmctldHost=head
DefMemPerCPU=2000
GresTypes=gpu
NodeName=c[1-4] CPUs=32 RealMemory=125000
NodeName=g1 CPUs=32 RealMemory=250000 Gres=gpu:a100:4
PartitionName=main Nodes=ALL Default=YES MaxTime=3-0
";

/// A command line, and what it does.
#[rustfmt::skip]
const EXAMPLES: &[(&str, &str)] = &[
    ("sbatch -c 4 --mem=8G -t 2:00:00 job.sh", "Run a script with four CPUs and 8 GiB, for at most two hours."),
    ("sbatch --array=1-100%10 job.sh", "Run it a hundred times, ten at a time."),
    ("sbatch --dependency=afterok:41 --wrap 'make report'", "Run a command once job 41 has succeeded."),
    ("srun -n 2 hostname", "Run two tasks, and wait for their output."),
    ("srun --gpus=1 --pty bash", "Open a shell on a node, with one GPU."),
    ("salloc -N 2 -t 30", "Hold two nodes for half an hour, and start a shell from which srun uses them."),
    ("scancel 41 42_7", "Cancel a job, and one task of an array."),
    ("scancel --me --state=PENDING", "Cancel all of your jobs that have not started."),
    ("scrontab -e", "Edit your table of jobs that recur."),
    ("rota history job 41", "Tell when job 41 was submitted, changed, started and ended, and by whom."),
    ("rota history node g1 -S now-7days", "Tell what has happened to a node in the last week."),
    ("rota ssh-guard --allow-groups=wheel", "What pam_exec runs, as the last session line of /etc/pam.d/sshd."),
    ("squeue --me", "List your jobs."),
    ("squeue -t PENDING -o '%i %u %S %r'", "Show when each waiting job is expected to start, and why it waits."),
    ("sinfo -N -o '%N %T %C %G'", "Show each node's state, CPUs and GPUs."),
    ("sinfo -R", "Show why nodes are down or drained."),
    ("sacct -j 41 -o JobID,State,Elapsed,MaxRSS", "Show how a job ended, and the memory that it used."),
    ("sacct -a -X -S now-7days -s FAILED", "List everyone's failed jobs of the past week."),
    ("sattach --label 41.0", "Follow the output of a running step."),
    ("sbcast input.dat /tmp/input.dat", "In a job: copy a file to each of its nodes."),
    ("sstat -a -j 41 -o JobID,MaxRSS,AveCPU", "Show what each step of a running job has used."),
    ("seff 41", "Show how much of its CPUs, memory and GPUs a job has used."),
    ("rota usage --start 2026-01-01 --by month,account --csv", "List each account's hours by month, with GPU use."),
    ("scontrol show job 41", "Show all that is known of a job."),
    ("scontrol update NodeName=c1 State=DRAIN Reason=disk", "Let a node finish its jobs, and give it no more."),
    ("scontrol reconfigure", "Put a changed slurm.conf in force."),
    ("scontrol token lifespan=3600", "Print a token with which a program can use the REST API as you for an hour."),
    ("slurmrestd 127.0.0.1:6820 unix:/run/rota-rest/socket", "Serve the REST API on a port and on a Unix socket."),
    ("scontrol takeover 0", "Hand the lead back to the first of the replicated controllers."),
    ("sdiag", "Show how busy the controller is, and with whose requests."),
    ("sacctmgr -i add account physics Fairshare=40", "Add an account with 40 shares."),
    ("sacctmgr -i add user alice Account=physics", "Let a user charge jobs to it."),
    ("sacctmgr show association Tree", "Show the accounts, their users and their limits."),
    ("sshare -a -l", "Show everyone's shares, usage and fair-share factor."),
    ("sprio -l", "Show what makes up the priority of each waiting job."),
    ("sreport -t Hours user TopUsage Start=now-30days End=now", "Show who used the most CPU hours in 30 days."),
    ("qsub -l nodes=1:ppn=4,walltime=2:00:00 job.sh", "Submit a script as to Torque."),
    ("qsub -cwd -pe smp 4 -l h_rt=2:00:00 job.sh", "Submit it as to Grid Engine."),
    ("qstat -f 41", "Show every attribute of a job."),
    ("qdel 41", "Cancel a job."),
    ("rota up", "Run a cluster of this machine until Ctrl-C."),
    ("rota up srun hostname", "Start it, run one command against it, and stop it."),
    ("rota up --config /etc/slurm/slurm.conf sbatch --wait job.sh", "Try a script with a site's own partitions and GPU names."),
    ("rota export-slurm", "Write all that Slurm knows to standard output."),
    ("rota import --trial slurm.export", "Bring over all but the queue, to try rota beside Slurm."),
    ("rota import slurm.export", "Bring over the queue too, on the day of the switch."),
    ("rota init", "Begin a cluster in /etc/rota, with this machine as its controller and first node."),
    ("rota controller -f /etc/rota/slurm.conf", "Serve in the foreground, as rota-controller.service does. SIGHUP reloads the file. SIGTERM stops the controller, and jobs run on."),
    ("rota agent", "Serve in the foreground, as rota-agent.service does. SIGTERM stops the agent, and the next one adopts its jobs."),
    ("rota agent --print-node", "Print the line of slurm.conf that describes this machine."),
    ("rota why 41", "Say what keeps a job waiting, and what would start it sooner."),
    ("rota plan -t 4:00:00", "Draw the next four hours of each node."),
    ("rota usage -A physics --by partition", "Show in which partitions an account ran up its usage."),
    ("rota simulate --start now-4weeks --set PriorityWeightAge=5000", "Replay four weeks of history with another setting."),
    ("rota simulate --start now-12weeks --advise", "Find the order of backfill that suits this cluster, and who would lose by it."),
    ("rota doctor", "Check the configuration in use, and the running cluster."),
    ("rota doctor /etc/slurm/slurm.conf", "See what would change for a Slurm site."),
    ("rota compatibility", "Print the list, as Markdown."),
    ("rota backup /var/backups/rota.redb", "Take a backup while the controller runs."),
    ("rota recover --dry-run", "On a controller whose majority is gone for good: say what going on alone may lose."),
    ("rota recover", "Go on from this controller's store."),
    ("rota restore /var/backups/rota.redb", "Go back to it. The controller must be stopped."),
    ("rota manuals /usr/local/share/man", "Install the manuals of a rota that did not come in a package."),
    ("rota completions bash", "Print the script for bash, to be read with source."),
    ("rota completions zsh sbatch", "Print the script with which zsh completes sbatch."),
];

pub fn of(command: &str) -> impl Iterator<Item = &'static (&'static str, &'static str)> {
    EXAMPLES.iter().filter(move |(line, _)| line.split(' ').find(|word| *word != "rota") == Some(command))
}

#[cfg(test)]
mod tests {
    use crate::commands::commands;

    #[test]
    #[cfg_attr(feature = "internals", ignore = "`rota benchmark` is not in the manuals")]
    fn every_command_has_examples_that_its_options_allow() {
        for command in commands() {
            assert_ne!(super::of(command.name).count(), 0, "{} has no example", command.name);
            // The options of qsub depend on the dialect, so its description has none.
            for (line, _) in super::of(command.name).filter(|_| command.name != "qsub") {
                let words = shlex::split(line).unwrap().into_iter().skip_while(|word| word == "rota").skip(1);
                (command.describe)().try_get_matches_from(words).unwrap_or_else(|error| panic!("{line}: {error}"));
            }
        }
    }

    #[test]
    fn the_configuration_loads_without_a_warning() {
        assert_eq!(crate::config::from_text(super::CONFIGURATION, "AutoDetect=nvml").unwrap().warnings, [""; 0]);
    }
}
