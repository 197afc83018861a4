//! What a job of another scheduler's queue was submitted with, as far as its script and its command line still tell.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::options::{self, Environment, Options, Source, Tool};
use super::script::Script;

/// The line has lost its quotes, so a word that is no option is taken for a part of a value and passed over. So is an
/// option that `sbatch` would refuse; the second of the pair names those.
pub fn recover(script: &[u8], line: &[u8], environment: Environment) -> (Options, Vec<String>) {
    let script = Script { name: "its script".into(), text: script.to_vec() };
    let directives = script.directives("#SBATCH").unwrap_or_default().into_iter().map(|directive| directive.words);
    let line = without_wrapped(line, &script.text);
    let words = line.split(|&byte| byte == b' ').skip(1).take_while(|word| !word.starts_with(b"--wrap"));
    let typed: Vec<_> = words.map(|word| OsString::from_vec(word.to_vec())).collect();
    let (mut settings, mut dropped) = (Vec::new(), Vec::new());
    for words in directives.chain([typed]) {
        let starts = (0..words.len()).filter(|&at| words[at].as_encoded_bytes().starts_with(b"-"));
        for at in starts {
            let read = |count| options::split(Tool::Sbatch, words.get(at..at + count)?, &Source::CommandLine).ok();
            settings.extend(read(1).or_else(|| read(2)).into_iter().flat_map(|(settings, _)| settings));
        }
    }
    // Their values may have been cut at a blank, or be of a time that has passed; the queue has them whole.
    settings.retain(|setting| !KNOWN_TO_THE_QUEUE.contains(&setting.option.long));
    // The owner's hostfile must not be opened with this process's rights. The queue has the nodes that it named.
    let environment = environment.without("SLURM_HOSTFILE");
    let gather = |settings: &[_]| Options::gather(Tool::Sbatch, settings.to_vec(), vec![], vec![], environment.clone());
    if let Ok(options) = gather(&settings) {
        return (options, dropped);
    }
    let mut kept = Vec::new();
    for setting in settings {
        let long = setting.option.long;
        kept.retain(|earlier: &options::Setting| {
            earlier.option.long == long || !options::are_rivals(earlier.option.long, long)
        });
        kept.push(setting);
        if gather(&kept).is_err() {
            kept.pop();
            dropped.push(format!("--{long}"));
        }
    }
    (gather(&kept).unwrap_or_default(), dropped)
}

/// Options may follow `--wrap`. Its command is the script's text after the first empty line.
fn without_wrapped(line: &[u8], script: &[u8]) -> Vec<u8> {
    let position = |text: &[u8], part: &[u8]| text.windows(part.len()).position(|window| window == part);
    let rest = position(line, b" --wrap").zip(position(script, b"\n\n")).and_then(|(option, gap)| {
        let command = script[gap + 2..].strip_suffix(b"\n")?;
        Some([&line[..option], line.get(option + " --wrap=".len()..)?.strip_prefix(command)?].concat())
    });
    rest.unwrap_or_else(|| line.to_vec())
}

/// Every option that names a file to read has to be among these.
const KNOWN_TO_THE_QUEUE: [&str; 15] = [
    "bbf",
    "begin",
    "chdir",
    "comment",
    "constraint",
    "deadline",
    "dependency",
    "error",
    "exclude",
    "export-file",
    "input",
    "job-name",
    "nodefile",
    "nodelist",
    "output",
];
