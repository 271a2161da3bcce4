//! Judges a plan from the problem's definition. It shares no code with the solvers.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::{Buffer, DeviceResolvedMemSchema, Problem};

/// The first rule that a plan breaks.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Violation(String);

/// The steps and addresses reserved for a buffer and its aliases.
#[derive(Clone)]
pub(crate) struct Reservation {
    pub node: usize,
    pub steps: Range<usize>,
    pub addresses: Range<usize>,
}

impl Problem {
    /// Verifies a plan, whoever made it: buffers that are live together do not overlap, all lie within the arena, and
    /// alignments, fixed offsets, aliases and the boundary are respected.
    pub fn check(&self, plan: &DeviceResolvedMemSchema) -> Result<(), Violation> {
        let reservations = self.reservations(plan)?;
        for Reservation { node, addresses: Range { start, end }, .. } in &reservations {
            if *end > plan.memory_size {
                return Err(self.violation(*node, format!("ends at {end}, beyond the arena's {}", plan.memory_size)));
            }
            if let Some(boundary) = self.boundary.filter(|&boundary| boundary > 0)
                && start % boundary != 0
                && start / boundary != (end - 1) / boundary
            {
                return Err(self.violation(*node, format!("crosses a multiple of {boundary}")));
            }
        }
        self.check_disjoint(&reservations)
    }

    /// Checks the rules that concern single buffers, and returns what is reserved for those that take memory.
    pub(crate) fn reservations(&self, plan: &DeviceResolvedMemSchema) -> Result<Vec<Reservation>, Violation> {
        let offsets = &plan.offsets_by_node;
        if offsets.len() != self.nodes.len() {
            return Err(Violation(format!("the plan has {} nodes, the problem {}", offsets.len(), self.nodes.len())));
        }
        let mut aliases = vec![Vec::new(); self.nodes.len()];
        let mut pending = Vec::new();
        for (node, entry) in self.nodes.iter().zip(offsets).enumerate() {
            match entry {
                (None, None) => {}
                (None, Some(_)) => return Err(self.violation(node, "has an offset but no buffer")),
                (Some(_), None) => return Err(self.violation(node, "has no offset")),
                (Some(buffer), &Some(offset)) => {
                    check_offset(buffer, offset, offsets).map_err(|what| self.violation(node, what))?;
                    let placed = (node, buffer, offset);
                    match buffer.alias {
                        Some((target, _)) => aliases[target].push(placed),
                        None => pending.push(placed),
                    }
                }
            }
        }

        let mut reservations = Vec::new();
        for root @ (node, _, start) in pending {
            let (mut first, mut last, mut end) = (usize::MAX, 0, start);
            let mut family = vec![root];
            while let Some((member, buffer, offset)) = family.pop() {
                family.append(&mut aliases[member]);
                if !buffer.lifetime.is_empty() {
                    (first, last) = (first.min(buffer.lifetime.start), last.max(buffer.lifetime.end));
                    end = if buffer.size > 0 { end.max(offset + buffer.size) } else { end };
                }
            }
            if start < end {
                reservations.push(Reservation { node, steps: first..last, addresses: start..end });
            }
        }
        match aliases.iter().position(|unreached| !unreached.is_empty()) {
            Some(node) => Err(self.violation(node, "is an alias in a cycle")),
            None => Ok(reservations),
        }
    }

    fn check_disjoint(&self, reservations: &[Reservation]) -> Result<(), Violation> {
        let mut events: Vec<_> =
            reservations.iter().flat_map(|one| [(one.steps.start, true, one), (one.steps.end, false, one)]).collect();
        events.sort_by_key(|&(step, starts, _)| (step, starts));
        let mut live: BTreeMap<usize, &Reservation> = BTreeMap::new();
        for (step, starts, one) in events {
            if !starts {
                live.remove(&one.addresses.start);
                continue;
            }
            // What is live is disjoint, so only the last reservation that starts below this one's end can reach it.
            if let Some((_, other)) = live.range(..one.addresses.end).next_back()
                && other.addresses.end > one.addresses.start
            {
                return Err(self.violation(one.node, format!("overlaps {} at step {step}", self.name(other.node))));
            }
            live.insert(one.addresses.start, one);
        }
        Ok(())
    }

    fn violation(&self, node: usize, what: impl AsRef<str>) -> Violation {
        Violation(format!("{} {}", self.name(node), what.as_ref()))
    }
}

fn check_offset(buffer: &Buffer, offset: usize, offsets: &[Option<usize>]) -> Result<(), String> {
    if buffer.lifetime.end < buffer.lifetime.start {
        return Err("has a reversed lifetime".into());
    }
    if !buffer.lifetime.is_empty() && offset.checked_add(buffer.size).is_none() {
        return Err("ends beyond the last address".into());
    }
    if !offset.is_multiple_of(buffer.alignment) {
        return Err(format!("is at {offset}, which is not a multiple of {}", buffer.alignment));
    }
    if let Some(fixed) = buffer.fixed_offset.filter(|&fixed| fixed != offset) {
        return Err(format!("is at {offset}, not at its fixed offset {fixed}"));
    }
    if let Some((target, displacement)) = buffer.alias
        && offsets.get(target).copied().flatten().and_then(|start| start.checked_add(displacement)) != Some(offset)
    {
        return Err(format!("is not {displacement} bytes into node {target}, of which it is an alias"));
    }
    Ok(())
}
