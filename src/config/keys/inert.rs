//! Keys that are accepted and have no effect, each with the reason.

use crate::config::cluster::Draft;
use crate::config::table::Style::{Duration, Hidden, Plain, Unit, YesNo};
use crate::config::table::{Key, missing, retired, unneeded};

const AUTH: &str = "daemons trust each other through cluster.key, and the kernel names each caller";
const HISTORY: &str = "history and accounts are always kept, in StateSaveLocation";
const USAGE: &str = "CPU time and peak memory are always recorded";
const LOGS: &str = "the daemons log to standard error, which systemd keeps";
const FOREGROUND: &str = "the daemons stay in the foreground, as the user who starts them";
const LINKS: &str = "each agent keeps one connection to the controller, which needs no tuning";
const PLUGINS: &str = "rota has no plugins";
const EVENTS: &str = "the scheduler acts on each change as it happens";
const BUILT_IN: &str = "rota has one fixed behaviour here";
const FILTERS: &str = "this kind of plugin is not run; job_submit.lua can check and change jobs";
const COMPLETION: &str = "only jobcomp/filetxt and jobcomp/script are written to, and they do not use it";
const SENSORS: &str = "energy, network and file system use are not measured";
const CLOCKS: &str = "CPU and GPU frequencies are left alone";
pub const SWITCHES: &str = "a job gets the fewest switches, and there is nothing else to set";
const HOOK: &str = "this program is not run";
const FEATURE: &str = "rota does not have this feature";

pub static UNNEEDED: &[Key<Draft>] = &[
    unneeded("AuthType", "", AUTH),
    unneeded("AuthInfo", "", AUTH),
    unneeded("CredType", "", AUTH),
    unneeded("HashPlugin", "", AUTH),
    unneeded("TLSType", "", AUTH),
    unneeded("TLSParameters", "", AUTH),
    unneeded("CertmgrType", "", AUTH),
    unneeded("CertmgrParameters", "", AUTH),
    unneeded("AccountingStorageType", "accounting_storage/slurmdbd", HISTORY),
    unneeded("AccountingStorageHost", "", HISTORY),
    unneeded("AccountingStorageBackupHost", "", HISTORY),
    unneeded("AccountingStorageExternalHost", "", HISTORY),
    unneeded("AccountingStorageParameters", "", HISTORY),
    unneeded("AccountingStoragePass", "", HISTORY).shown(Hidden),
    unneeded("AccountingStoragePort", "6819", HISTORY),
    unneeded("AccountingStorageUser", "", HISTORY),
    unneeded("MaxDBDMsgs", "0", HISTORY),
    unneeded("JobCompHost", "", COMPLETION),
    unneeded("JobCompParams", "", COMPLETION),
    unneeded("JobCompPass", "", COMPLETION).shown(Hidden),
    unneeded("JobCompPort", "0", COMPLETION),
    unneeded("JobCompUser", "", COMPLETION),
    unneeded("JobAcctGatherType", "jobacct_gather/linux", USAGE),
    unneeded("SlurmctldLogFile", "", LOGS),
    unneeded("SlurmdLogFile", "", LOGS),
    unneeded("SlurmSchedLogFile", "", LOGS),
    unneeded("SlurmSchedLogLevel", "0", LOGS),
    unneeded("SlurmctldSyslogDebug", "", LOGS),
    unneeded("SlurmdSyslogDebug", "", LOGS),
    unneeded("DebugFlags", "", LOGS),
    unneeded("LogTimeFormat", "", LOGS),
    unneeded("SlurmctldPidFile", "", FOREGROUND),
    unneeded("SlurmdPidFile", "", FOREGROUND),
    unneeded("SlurmdUser", "root", FOREGROUND),
    unneeded("CommunicationParameters", "", LINKS),
    unneeded("MessageTimeout", "10", LINKS).shown(Unit("sec")),
    unneeded("TCPTimeout", "2", LINKS).shown(Unit("sec")),
    unneeded("TreeWidth", "16", LINKS),
    unneeded("EioTimeout", "60", LINKS),
    unneeded("EpilogMsgTime", "2000", LINKS).shown(Unit("usec")),
    unneeded("SrunPortRange", "0-0", LINKS),
    unneeded("SlurmctldTimeout", "120", LINKS).shown(Unit("sec")),
    unneeded("SlurmctldAddr", "", LINKS),
    unneeded("BatchStartTimeout", "10", LINKS).shown(Unit("sec")),
    unneeded("GetEnvTimeout", "2", LINKS).shown(Unit("sec")),
    unneeded("PluginDir", "", PLUGINS),
    unneeded("PrEpPlugins", "", PLUGINS),
    unneeded("PrEpParameters", "", PLUGINS),
    unneeded("DataParserParameters", "", PLUGINS),
    unneeded("SwitchType", "", PLUGINS),
    unneeded("SwitchParameters", "", PLUGINS),
    unneeded("MpiParams", "", PLUGINS),
    unneeded("PriorityCalcPeriod", "5", EVENTS).shown(Duration),
    unneeded("CompleteWait", "0", EVENTS).shown(Unit("sec")),
    unneeded("GroupUpdateForce", "1", EVENTS),
    unneeded("GroupUpdateTime", "600", EVENTS).shown(Unit("sec")),
    unneeded("InactiveLimit", "0", EVENTS).shown(Unit("sec")),
    unneeded("TaskPluginParam", "", BUILT_IN).judged(crate::config::parameters::only_losses),
    unneeded("MaxBatchRequeue", "5", BUILT_IN),
    unneeded("MaxJobId", "67043328", BUILT_IN),
    unneeded("MaxTasksPerNode", "512", BUILT_IN),
];

pub static MISSING: &[Key<Draft>] = &[
    missing("CliFilterPlugins", FILTERS),
    missing("PrioritySiteFactorPlugin", FILTERS),
    missing("PrioritySiteFactorParameters", FILTERS),
    missing("NodeFeaturesPlugins", FILTERS),
    missing("AcctGatherEnergyType", SENSORS),
    missing("AcctGatherFilesystemType", SENSORS),
    missing("AcctGatherInterconnectType", SENSORS),
    missing("AcctGatherNodeFreq", SENSORS).unset("0", Unit("sec")),
    missing("AcctGatherProfileType", SENSORS),
    missing("CpuFreqDef", CLOCKS),
    missing("CpuFreqGovernors", CLOCKS),
    missing("GpuFreqDef", CLOCKS),
    missing("TopologyParam", SWITCHES),
    missing("ResvProlog", HOOK),
    missing("ResvEpilog", HOOK),
    missing("SlurmctldPrimaryOnProg", HOOK),
    missing("SlurmctldPrimaryOffProg", HOOK),
    missing("BurstBufferType", FEATURE),
    unneeded("BcastExclude", "", "no libraries are sent along with a file"),
    missing("BcastParameters", "files are sent as they are, and a relative path starts at the current directory"),
    missing("FederationParameters", FEATURE),
    missing("JobContainerType", FEATURE),
    unneeded("X11Parameters", "", "each step has an authority file of its own, on the node"),
    missing("VSizeFactor", FEATURE).unset("0", Unit("percent")),
    missing("PropagatePrioProcess", FEATURE).unset("0", Plain),
    missing("AllowSpecResourcesUsage", FEATURE).unset("no", YesNo),
    missing("ResvOverRun", FEATURE).unset("0", Unit("min")),
    missing("SchedulerTimeSlice", FEATURE).unset("30", Unit("sec")),
];

pub static RETIRED: &[Key<Draft>] = &[
    retired("AccountingStorageLoc"),
    retired("AccountingStoreJobComment"),
    retired("CacheGroups"),
    retired("CheckpointType"),
    retired("ChosLoc"),
    retired("CoreSpecPlugin"),
    retired("CryptoType"),
    retired("DefaultStorageHost"),
    retired("DefaultStorageLoc"),
    retired("DefaultStoragePass"),
    retired("DefaultStoragePort"),
    retired("DefaultStorageType"),
    retired("DefaultStorageUser"),
    retired("ExtSensorsFreq"),
    retired("ExtSensorsType"),
    retired("JobCheckpointDir"),
    retired("JobCredentialPrivateKey"),
    retired("JobCredentialPublicCertificate"),
    retired("KeepAliveTime"),
    retired("LaunchType"),
    retired("Layouts"),
    retired("MemLimitEnforce"),
    retired("MsgAggregationParams"),
    retired("PowerParameters"),
    retired("PowerPlugin"),
    retired("RoutePlugin"),
    retired("SallocDefaultCommand"),
    retired("SbcastParameters"),
    retired("SchedulerAuth"),
    retired("SchedulerPort"),
    retired("SchedulerRootFilter"),
    retired("SlurmctldPlugstack"),
];
