//! Compiles each exemption once in a step. Backends that wait for each other all get the same one, which lists
//! all their namespaces.

use std::rc::Rc;

use crate::model::{Compiled, Exemption};

#[derive(Default)]
pub struct Compiler(Vec<Compiled>);

impl Compiler {
    pub fn compile(&mut self, exemption: Exemption) -> Compiled {
        let is_it = |known: &&Compiled| known.recorded.as_deref() == Some(&exemption);
        if let Some(known) = self.0.iter().rfind(is_it) {
            return known.clone();
        }
        let compiled = Compiled {
            expression: exemption.expression().into(),
            recorded: Some(Rc::new(exemption)),
        };
        self.0.push(compiled.clone());
        compiled
    }

    /// Lets through whatever either does. One that does so already keeps its text, whichever release wrote it.
    pub fn extend(&mut self, present: &Compiled, needed: &Compiled) -> Option<Compiled> {
        if present == needed {
            return Some(needed.clone());
        }
        let before = present.exemption()?;
        let after = before.union(&*needed.exemption()?);
        Some(if after == *before {
            present.clone()
        } else {
            self.compile(after)
        })
    }
}
