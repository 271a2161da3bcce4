//! Tuples and control flow.

use super::{Inference, ensure};
use crate::ir::{CompId, Element, TensorType, Type};
use crate::{Error, Result};

impl Inference<'_> {
    pub(super) fn get_tuple_element(&self, index: usize) -> Result<Type> {
        let ty = self.only()?;
        let member = if let Type::Tuple(members) = ty { members.get(index) } else { None };
        member.cloned().ok_or_else(|| Error::invalid(format!("{ty} has no member {index}")))
    }

    pub(super) fn while_loop(&self, condition: CompId, body: CompId) -> Result<Type> {
        let state = self.only()?;
        let (verdict, next) = (self.call(condition, &[state])?, self.call(body, &[state])?);
        ensure!(is_scalar(verdict, Element::Pred), "the condition must give pred[], but gives {verdict}");
        ensure!(next == state, "the body must give {state}, but gives {next}");
        Ok(state.clone())
    }

    pub(super) fn conditional(&self, branches: &[CompId]) -> Result<Type> {
        ensure!(!branches.is_empty(), "it has no branches");
        self.arity(branches.len() + 1)?;
        let (selector, arguments) = (self.operands[0], &self.operands[1..]);
        let selects = is_scalar(selector, Element::S32) || (is_scalar(selector, Element::Pred) && branches.len() == 2);
        ensure!(selects, "the selector must be s32[], or pred[] for two branches, but is {selector}");
        let result = self.call(branches[0], &arguments[..1])?;
        for (&branch, &argument) in branches.iter().zip(arguments).skip(1) {
            let other = self.call(branch, &[argument])?;
            ensure!(other == result, "the branches must give one type, but give {result} and {other}");
        }
        Ok(result.clone())
    }
}

fn is_scalar(ty: &Type, element: Element) -> bool {
    ty.as_tensor() == Some(&TensorType::scalar(element))
}
