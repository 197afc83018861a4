//! X11's authority files, and the greeting with which a client shows its cookie.

pub const SCHEME: &[u8] = b"MIT-MAGIC-COOKIE-1";
const ANY_HOST: u16 = 0xffff;

/// A family, and then four fields with their lengths: the host, the display's number, the scheme and the cookie.
pub fn file_for(display: u32, cookie: &[u8]) -> Vec<u8> {
    let (mut file, number) = (ANY_HOST.to_be_bytes().to_vec(), display.to_string());
    for field in [b"", number.as_bytes(), SCHEME, cookie] {
        file.extend((field.len() as u16).to_be_bytes());
        file.extend(field);
    }
    file
}

/// A home directory's file may have the same display of several hosts, so this host's comes first.
pub fn cookie_in(mut file: &[u8], host: &str, display: u32) -> Option<Vec<u8>> {
    let (mut found, number) = (Vec::new(), display.to_string());
    let mut next_entry = || {
        let family = u16::from_be_bytes(file.split_off(..2)?.try_into().ok()?);
        let mut field = || {
            let length = u16::from_be_bytes(file.split_off(..2)?.try_into().ok()?);
            file.split_off(..length.into())
        };
        Some((family, [field()?, field()?, field()?, field()?]))
    };
    while let Some((family, [address, its_number, scheme, cookie])) = next_entry() {
        if scheme == SCHEME && (its_number.is_empty() || its_number == number.as_bytes()) {
            found.push((family != ANY_HOST && address != host.as_bytes(), cookie));
        }
    }
    found.into_iter().min_by_key(|(is_of_another, _)| *is_of_another).map(|(_, cookie)| cookie.to_vec())
}

/// What a client sends first: twelve bytes, the scheme and the cookie, each padded to a multiple of four.
pub struct Greeting<'a> {
    head: &'a [u8; 12],
    pub cookie: &'a [u8],
    /// What the client has sent after it.
    rest: &'a [u8],
}

impl<'a> Greeting<'a> {
    /// `None` until it is whole.
    pub fn read(bytes: &'a [u8]) -> Option<Self> {
        let (head, body) = bytes.split_first_chunk::<12>()?;
        let order = if head[0] == b'B' { u16::from_be_bytes } else { u16::from_le_bytes };
        let [scheme, cookie] = [6, 8].map(|at| usize::from(order([head[at], head[at + 1]])));
        let body = body.get(scheme.next_multiple_of(4)..)?;
        Some(Self { head, rest: body.get(cookie.next_multiple_of(4)..)?, cookie: &body[..cookie] })
    }

    /// All that was sent, with another cookie or with none.
    pub fn with(&self, cookie: Option<&[u8]>) -> Vec<u8> {
        let order = if self.head[0] == b'B' { u16::to_be_bytes } else { u16::to_le_bytes };
        let (mut bytes, fields) = (self.head.to_vec(), cookie.map_or([&b""[..]; 2], |cookie| [SCHEME, cookie]));
        for (at, field) in [6, 8].into_iter().zip(fields) {
            bytes[at..at + 2].copy_from_slice(&order(field.len() as u16));
            bytes.extend(field);
            bytes.resize(bytes.len().next_multiple_of(4), 0);
        }
        [&bytes, self.rest].concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cookie_is_found_for_its_display_and_in_no_broken_file() {
        let file = [file_for(3, b"three"), file_for(10, b"ten")].concat();
        assert_eq!(cookie_in(&file, "host", 10).unwrap(), b"ten");
        assert_eq!(cookie_in(&file, "host", 1), None);
        assert!((0..file.len()).all(|length| cookie_in(&file[..length], "host", 10).is_none()));
    }

    #[test]
    fn a_greeting_gets_another_cookie_in_either_byte_order() {
        for order in [b'B', b'l'] {
            let bare = [&[order][..], &[0; 11], b"more"].concat();
            let shown = Greeting::read(&bare).unwrap().with(Some(b"seven b"));
            assert!((0..shown.len() - 4).all(|length| Greeting::read(&shown[..length]).is_none()));
            let greeting = Greeting::read(&shown).unwrap();
            assert_eq!((greeting.cookie, greeting.with(None)), (&b"seven b"[..], bare));
        }
    }
}
