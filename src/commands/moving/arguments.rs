//! A waiting script's arguments. Slurm's commands print them without quotes or not at all, so they come from its state.

use foldhash::HashMap;

/// Every list of strings in the file `job_state` that starts with a path, by that path.
///
/// The file's layout changes with each release, but not how a list is written: its count, and then each string's length,
/// bytes and closing zero, with numbers of four bytes, the greatest first.
pub struct ArgumentLists<'a> {
    state: &'a [u8],
    /// This release prints a script's arguments after its path.
    are_shown: bool,
    /// Without repeats.
    by_path: HashMap<&'a [u8], Vec<Vec<&'a [u8]>>>,
    /// Where each list is, in order.
    places: Vec<usize>,
    /// Where a job's record may begin, by the gid and the id there. In 24.11 twelve zeros part the two.
    heads: HashMap<(u32, u32), Vec<usize>>,
}

/// A job's name comes within so many bytes of its id.
const NAME_REACH: usize = 512;

impl<'a> ArgumentLists<'a> {
    pub fn find(state: &'a [u8], are_shown: bool) -> Self {
        let mut found =
            Self { state, are_shown, by_path: HashMap::default(), places: Vec::new(), heads: HashMap::default() };
        let starts = (8..state.len()).filter(|&at| state[at] == b'/' && state[at - 4..at - 2] == [0, 0]);
        for (place, mut list) in starts.filter_map(|at| Some((at - 8, list_at(&state[at - 8..])?))) {
            found.by_path.entry(list.remove(0)).or_default().push(list);
            found.places.push(place);
        }
        for (place, bytes) in state.windows(20).enumerate().filter(|(_, bytes)| bytes[4..16] == [0; 12]) {
            if let Some((gid, id)) = number(&mut &bytes[..4]).zip(number(&mut &bytes[16..]).filter(|&id| id > 0)) {
                found.heads.entry((gid as u32, id as u32)).or_default().push(place);
            }
        }
        for each in found.by_path.values_mut() {
            each.sort_unstable();
            each.dedup();
        }
        found
    }

    /// Those in the job's own record, where that can be told from all others.
    pub fn of_job(&self, id: u32, gid: u32, name: &[u8], path: &[u8]) -> Option<Vec<&'a [u8]>> {
        let name = [&(name.len() as u32 + 1).to_be_bytes(), name, b"\0"].concat();
        let is_named = |head: &&usize| self.state[**head..].windows(name.len()).take(NAME_REACH).any(|it| it == name);
        let heads: Vec<_> = self.heads.get(&(gid, id))?.iter().filter(is_named).collect();
        let [head] = heads[..] else { return None };
        let next = self.places.get(self.places.partition_point(|place| place < head))?;
        let mut list = list_at(&self.state[*next..])?;
        (list.remove(0) == path).then_some(list)
    }

    /// `command` is the script's path, which older releases follow with its arguments. `line` is the command line that
    /// submitted it, or empty. `None` if they leave the arguments in doubt.
    pub fn of(&self, command: &[u8], line: &[u8]) -> Option<Vec<&'a [u8]>> {
        let blanks = (0..command.len()).filter(|&at| command[at] == b' ');
        let mut fitting = Vec::new();
        for (path, shown) in blanks.chain([command.len()]).map(|at| command.split_at(at)) {
            let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
            for list in self.by_path.get(path).into_iter().flatten() {
                let typed: Vec<u8> = list.iter().flat_map(|word| [b" ", *word].concat()).collect();
                let is_shown = shown == typed && (self.are_shown || !shown.is_empty());
                let fits = match line {
                    [] => is_shown,
                    _ => line.ends_with(&[name, &typed].concat()) && (is_shown || shown.is_empty()),
                };
                if fits {
                    fitting.push(list);
                }
            }
        }
        if let [only] = fitting[..] { Some(only.clone()) } else { None }
    }
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    Some(u32::from_be_bytes(bytes.split_off(..4)?.try_into().ok()?) as usize)
}

fn list_at(mut bytes: &[u8]) -> Option<Vec<&[u8]>> {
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
