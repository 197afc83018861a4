//! A waiting script's arguments. Slurm's commands print them without quotes or not at all, so they come from its state.

use foldhash::HashMap;

/// Every list of strings in the file `job_state` that starts with a path, by that path.
///
/// The file's layout changes with each release, but not how a list is written: its count, and then each string's length,
/// bytes and closing zero, with numbers of four bytes, the greatest first.
pub struct ArgumentLists<'a>(HashMap<&'a [u8], Vec<Vec<&'a [u8]>>>);

impl<'a> ArgumentLists<'a> {
    pub fn find(state: &'a [u8]) -> Self {
        let mut lists = HashMap::<_, Vec<_>>::default();
        let starts = (8..state.len()).filter(|&at| state[at] == b'/' && state[at - 4..at - 2] == [0, 0]);
        for mut list in starts.filter_map(|at| list_at(&state[at - 8..])) {
            lists.entry(list.remove(0)).or_default().push(list);
        }
        for each in lists.values_mut() {
            each.sort_unstable();
            each.dedup();
        }
        Self(lists)
    }

    /// `command` is the script's path, which older releases follow with its arguments. `line` is the command line that
    /// submitted it, or empty. `None` if they leave the arguments in doubt.
    pub fn of(&self, command: &[u8], line: &[u8]) -> Option<Vec<&'a [u8]>> {
        let blanks = (0..command.len()).filter(|&at| command[at] == b' ');
        let mut fitting = Vec::new();
        for (path, shown) in blanks.chain([command.len()]).map(|at| command.split_at(at)) {
            let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            for list in self.0.get(path).into_iter().flatten() {
                let typed: Vec<u8> = list.iter().flat_map(|word| [b" ", *word].concat()).collect();
                let ends_line = line.is_empty() || line.ends_with(&[name, &typed].concat());
                if ends_line && (shown.is_empty() || shown == typed) {
                    fitting.push(list);
                }
            }
        }
        if let [only] = fitting[..] { Some(only.clone()) } else { None }
    }
}

fn list_at(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
    fn number(bytes: &mut &[u8]) -> Option<usize> {
        Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize)
    }
    let count = number(&mut bytes).filter(|&count| count > 0)?;
    let string = |_| {
        let length = number(&mut bytes)?;
        bytes.split_off(..length)?.strip_suffix(b"\0").filter(|text| !text.contains(&0))
    };
    (0..count).map(string).collect()
}

/// Without the state, only a line that ends with the script's name is sure: it gave no arguments.
pub fn has_none(command: &[u8], line: &[u8]) -> bool {
    let name = command.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    let mentions = line.windows(name.len().max(1)).filter(|window| *window == name).count();
    !name.contains(&b' ') && line.ends_with(name) && mentions == 1
}
