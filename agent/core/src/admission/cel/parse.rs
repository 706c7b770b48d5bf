//! From the text of an expression to its tree.

/// These bound the depth of the tree, and so of every recursion on it.
const LONGEST: usize = 8192;
const DEEPEST: usize = 100;

/// Longer ones first.
const COMPARISONS: [&str; 6] = ["==", "!=", "<=", ">=", "<", ">"];

#[derive(Debug)]
pub enum Expression<'a> {
    Name(&'a str),
    Text(&'a str),
    Number(i64),
    List(Vec<Self>),
    /// An operator, a function or a method, with its receiver as the first operand.
    Apply(&'a str, Vec<Self>),
}

use Expression::{Apply, List, Name, Number, Text};

pub fn parse(text: &str) -> Option<Expression<'_>> {
    if text.len() > LONGEST {
        return None;
    }
    let mut parser = Parser { rest: text };
    let expression = parser.choice(0)?;
    parser.skip_blanks();
    parser.rest.is_empty().then_some(expression)
}

struct Parser<'a> {
    rest: &'a str,
}

impl<'a> Parser<'a> {
    fn choice(&mut self, depth: usize) -> Option<Expression<'a>> {
        let condition = self.joined("||", |parser| {
            parser.joined("&&", |parser| parser.comparison(depth))
        })?;
        if !self.take("?") {
            return Some(condition);
        }
        let then = self.choice(depth + 1)?;
        self.expect(":")?;
        Some(Apply("?", vec![condition, then, self.choice(depth + 1)?]))
    }

    fn joined(
        &mut self,
        operator: &'a str,
        operand: impl Fn(&mut Self) -> Option<Expression<'a>>,
    ) -> Option<Expression<'a>> {
        let mut operands = vec![operand(self)?];
        while self.take(operator) {
            operands.push(operand(self)?);
        }
        if operands.len() == 1 {
            return operands.pop();
        }
        Some(Apply(operator, operands))
    }

    fn comparison(&mut self, depth: usize) -> Option<Expression<'a>> {
        let left = self.negation(depth)?;
        let operator = match COMPARISONS.into_iter().find(|one| self.take(one)) {
            Some(operator) => operator,
            None if self.rest.starts_with("in") => self.word().filter(|word| *word == "in")?,
            None => return Some(left),
        };
        Some(Apply(operator, vec![left, self.negation(depth)?]))
    }

    fn negation(&mut self, depth: usize) -> Option<Expression<'a>> {
        if depth > DEEPEST {
            return None;
        }
        if self.take("!") {
            return Some(Apply("!", vec![self.negation(depth + 1)?]));
        }
        self.member(depth)
    }

    fn member(&mut self, depth: usize) -> Option<Expression<'a>> {
        let mut value = self.primary(depth)?;
        for depth in depth + 1..DEEPEST {
            if self.take(".") {
                let operator = if self.take("?") { ".?" } else { "." };
                let name = self.word()?;
                value = if self.take("(") {
                    let mut operands = vec![value];
                    operands.extend(self.items(")", depth)?);
                    Apply(name, operands)
                } else {
                    Apply(operator, vec![value, Text(name)])
                };
            } else if self.take("[") {
                let operator = if self.take("?") { ".?" } else { "." };
                value = Apply(operator, vec![value, self.choice(depth)?]);
                self.expect("]")?;
            } else {
                return Some(value);
            }
        }
        None
    }

    fn primary(&mut self, depth: usize) -> Option<Expression<'a>> {
        if self.take("(") {
            let inner = self.choice(depth + 1)?;
            self.expect(")")?;
            return Some(inner);
        }
        if self.take("[") {
            return Some(List(self.items("]", depth + 1)?));
        }
        for quote in ['"', '\''] {
            if let Some(rest) = self.rest.strip_prefix(quote) {
                let (text, rest) = rest.split_once(quote)?;
                self.rest = rest;
                return (!text.contains('\\')).then_some(Text(text));
            }
        }
        let word = self.word()?;
        if word.starts_with(|first: char| first.is_ascii_digit()) {
            return word.parse().ok().map(Number);
        }
        if self.take("(") {
            return Some(Apply(word, self.items(")", depth + 1)?));
        }
        Some(Name(word))
    }

    fn items(&mut self, end: &str, depth: usize) -> Option<Vec<Expression<'a>>> {
        let mut items = Vec::new();
        while !self.take(end) {
            items.push(self.choice(depth)?);
            if !self.take(",") {
                self.expect(end)?;
                break;
            }
        }
        Some(items)
    }

    fn word(&mut self) -> Option<&'a str> {
        self.skip_blanks();
        let rest = self
            .rest
            .trim_start_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
        let word = std::mem::replace(&mut self.rest, rest).strip_suffix(rest)?;
        (!word.is_empty()).then_some(word)
    }

    fn take(&mut self, symbol: &str) -> bool {
        self.expect(symbol).is_some()
    }

    fn expect(&mut self, symbol: &str) -> Option<()> {
        self.skip_blanks();
        self.rest = self.rest.strip_prefix(symbol)?;
        Some(())
    }

    fn skip_blanks(&mut self) {
        self.rest = self.rest.trim_start();
        while self.rest.starts_with("//") {
            let (_, after) = self.rest.split_once('\n').unwrap_or_default();
            self.rest = after.trim_start();
        }
    }
}
