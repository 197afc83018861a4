# Keys that the file leaves out are shown with their defaults and units.
scontrol show config | grep -E '^(SLURM_VERSION|SlurmUser|SlurmdUser|MaxTasksPerNode|MaxJobId|MessageTimeout|TopologyPlugin) '
scontrol show config | grep -E '^(JobDefaults|TrackWCKey|SuspendTime|ResumeRate|InactiveLimit|CompleteWait|UsePam) ' | sort
sacctmgr show config | grep -E '^(AccountingStorageType|SLURM_VERSION) '
