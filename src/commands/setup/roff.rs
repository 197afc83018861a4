//! A manual page in the making, in the macros of man(7).

/// Of the release. It is not the clock's, so that the same sources always give the same pages.
const DATE: &str = "2026-12-25";

pub struct Page {
    /// Beneath a directory of manuals.
    pub path: String,
    pub text: String,
}

impl Page {
    pub fn new(name: &str, section: u8, summary: &str) -> Self {
        let (title, version) = (name.to_uppercase(), env!("CARGO_PKG_VERSION"));
        let text = format!(
            ".\\\" Written by `rota manuals`. Edit the tables in src/ instead.\n\
             .TH {title} {section} {DATE} \"rota {version}\" \"rota Manual\"\n.nh\n.ad l\n.SH NAME\n{name} \\- {}\n",
            escape(summary)
        );
        Self { path: format!("man{section}/{name}.{section}"), text }
    }

    pub fn section(&mut self, title: &str) {
        self.text += &format!(".SH \"{}\"\n", escape(&title.to_uppercase()));
    }

    /// Blank lines part paragraphs.
    pub fn prose(&mut self, text: &str) {
        for line in text.lines().map(str::trim) {
            self.text += &if line.is_empty() { ".PP".into() } else { escape(line) };
            self.text.push('\n');
        }
    }

    /// Lines that keep their breaks and their columns.
    pub fn verbatim(&mut self, text: &str) {
        self.text += ".nf\n";
        text.trim_end().lines().for_each(|line| self.text += &(escape(line.trim_end()) + "\n"));
        self.text += ".fi\n";
    }

    /// An entry of a list: a term in bold, what follows it in italics, and its meaning beneath.
    pub fn item(&mut self, term: &str, value: &str, meaning: &str) {
        self.text += &format!(".TP\n\\fB{}\\fI{}\\fR\n", escape(term), escape(value));
        self.prose(meaning);
    }
}

/// Makes one line of text say what it says: no request, no escape, and ASCII that can be pasted into a shell.
fn escape(line: &str) -> String {
    let guard = if line.starts_with('.') { "\\&" } else { "" };
    let escaped = line.chars().map(|character| match character {
        '\\' => "\\e".into(),
        '-' => "\\-".into(),
        '\'' => "\\(aq".into(),
        '`' => "\\(ga".into(),
        '"' => "\\(dq".into(),
        '~' => "\\(ti".into(),
        '^' => "\\(ha".into(),
        plain if plain.is_ascii() => plain.to_string(),
        other => format!("\\[u{:04X}]", u32::from(other)),
    });
    guard.to_owned() + &escaped.collect::<String>()
}

#[cfg(test)]
mod tests {
    #[test]
    fn text_stays_text() {
        assert_eq!(super::escape(".so 'a\\b' --c…"), "\\&.so \\(aqa\\eb\\(aq \\-\\-c\\[u2026]");
    }
}
