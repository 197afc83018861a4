//! `--constraint` expressions: `a&b`, `a|b`, `(a|b)&c`, `[rack1|rack2]`, `[a*2&b*1]`.

use super::{TextError, digits};
use crate::model::{Constraint, FeatureChoice, Name};

const MAX_BYTES: usize = 16_384;
const MAX_DEPTH: usize = 16;
const MAX_ALTERNATIVES: usize = 1024;

type Parsed<T> = Result<T, &'static str>;

/// As in Slurm, `&` and `|` have equal precedence and apply from left to right. A comma means `&`.
pub fn parse(text: &str) -> Result<Constraint, TextError> {
    let refuse = |fix| TextError::new(text, "a constraint", fix);
    if text.len() > MAX_BYTES {
        return Err(refuse("it is over 16 KiB long"));
    }
    let shown = text.replace(',', "&");
    let mut parser = Parser { rest: &shown, constraint: Constraint::default() };
    let each = parser.sequence(0).map_err(refuse)?;
    if !parser.rest.is_empty() {
        return Err(refuse("join features with & or |, and match every bracket"));
    }
    Ok(Constraint { text: shown.as_str().into(), each, ..parser.constraint })
}

struct Parser<'a> {
    rest: &'a str,
    constraint: Constraint,
}

impl Parser<'_> {
    fn take(&mut self, symbol: char) -> bool {
        self.rest.strip_prefix(symbol).inspect(|rest| self.rest = rest).is_some()
    }

    fn sequence(&mut self, depth: usize) -> Parsed<FeatureChoice> {
        let mut choice = self.term(depth)?;
        loop {
            if self.take('&') {
                choice = both(choice, self.term(depth)?)?;
            } else if self.take('|') {
                choice = either(choice, self.term(depth)?)?;
            } else {
                return Ok(choice);
            }
        }
    }

    /// A counted or bracketed term is set aside, and asks nothing of every node.
    fn term(&mut self, depth: usize) -> Parsed<FeatureChoice> {
        if depth == 0 && self.take('[') {
            return self.bracket().map(|()| FeatureChoice::default());
        }
        let choice = self.operand(depth)?;
        if depth > 0 || !self.take('*') {
            return Ok(choice);
        }
        self.count(choice).map(|()| FeatureChoice::default())
    }

    fn operand(&mut self, depth: usize) -> Parsed<FeatureChoice> {
        if !self.take('(') {
            let name = self.word();
            return if name.is_empty() {
                Err("a feature's name is missing")
            } else {
                Ok(FeatureChoice(vec![vec![name]]))
            };
        }
        if depth >= MAX_DEPTH {
            return Err("its parentheses nest too deeply");
        }
        let choice = self.sequence(depth + 1)?;
        if self.take(')') { Ok(choice) } else { Err("close the parenthesis, and keep counts and [ ] outside it") }
    }

    fn bracket(&mut self) -> Parsed<()> {
        if !self.constraint.same.is_empty() {
            return Err("only one [a|b] part is allowed");
        }
        let mut alternative = FeatureChoice::default();
        loop {
            let choice = self.operand(0)?;
            if self.take('*') {
                self.count(choice)?;
            } else {
                alternative = both(alternative, choice)?;
            }
            if self.take('&') {
                continue;
            }
            let is_last = self.take(']');
            if !is_last && (!self.take('|') || alternative.0.is_empty()) {
                return Err("write [a|b] for any one of several features, or [a*2&b*1] for counts");
            }
            self.constraint.same.extend(Some(std::mem::take(&mut alternative)).filter(|choice| !choice.0.is_empty()));
            if is_last {
                return Ok(());
            }
        }
    }

    fn count(&mut self, choice: FeatureChoice) -> Parsed<()> {
        let count = digits(&self.word()).filter(|&count| count > 0).ok_or("follow * with a number of nodes")?;
        self.constraint.counted.push((choice, count));
        Ok(())
    }

    fn word(&mut self) -> Name {
        let ends = |character: char| "&|()[]*".contains(character) || character.is_whitespace();
        let (word, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        word.into()
    }
}

fn both(left: FeatureChoice, right: FeatureChoice) -> Parsed<FeatureChoice> {
    if left.0.is_empty() || right.0.is_empty() {
        return Ok(if left.0.is_empty() { right } else { left });
    }
    let names = |choice: &FeatureChoice| choice.0.iter().map(Vec::len).sum::<usize>();
    if names(&left) * right.0.len() + names(&right) * left.0.len() > 4 * MAX_ALTERNATIVES {
        return Err("it has too many alternatives");
    }
    Ok(FeatureChoice(left.0.iter().flat_map(|a| right.0.iter().map(move |b| [&a[..], b].concat())).collect()))
}

fn either(mut left: FeatureChoice, right: FeatureChoice) -> Parsed<FeatureChoice> {
    if left.0.is_empty() || right.0.is_empty() {
        return Err("join counts and [ ] to the rest with &, not |");
    }
    left.0.extend(right.0);
    if left.0.len() > MAX_ALTERNATIVES { Err("it has too many alternatives") } else { Ok(left) }
}
