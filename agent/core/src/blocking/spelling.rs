//! Exemptions beside their expressions. Backends that wait for each other all get the same one, which lists
//! all their namespaces, so a step writes and reads each only once.

use std::rc::Rc;

use super::exemption::Exemption;

#[derive(Debug)]
pub struct Spelled {
    pub exemption: Exemption,
    pub expression: Rc<str>,
}

#[derive(Default)]
pub struct Spellings(Vec<Rc<Spelled>>);

impl Spellings {
    pub fn spell(&mut self, exemption: Exemption) -> Rc<Spelled> {
        if let Some(known) = self.find(|known| known.exemption == exemption) {
            return known;
        }
        let spelled = Rc::new(Spelled {
            expression: exemption.expression().into(),
            exemption,
        });
        self.0.push(spelled.clone());
        spelled
    }

    /// `None` for an expression that no release has written.
    pub fn read(&mut self, expression: &str) -> Option<Rc<Spelled>> {
        let known = self.find(|known| *known.expression == *expression);
        known.or_else(|| Some(self.spell(Exemption::parse(expression)?)))
    }

    /// Lets through whatever either does.
    pub fn union(&mut self, one: &Rc<Spelled>, other: &Rc<Spelled>) -> Rc<Spelled> {
        if Rc::ptr_eq(one, other) {
            return one.clone();
        }
        self.spell(one.exemption.union(&other.exemption))
    }

    fn find(&self, is_it: impl Fn(&Spelled) -> bool) -> Option<Rc<Spelled>> {
        self.0.iter().rev().find(|known| is_it(known)).cloned()
    }
}
