//! Shardy's attributes, in the shape that [`crate::stablehlo::sharding`] reads.

use super::Parser;
use crate::Result;
use crate::stablehlo::tree::Attr;

impl Parser<'_> {
    /// `<["x"=2, "y"=4], device_ids=[...]>`.
    pub(super) fn mesh(&mut self) -> Result<Attr> {
        self.s.expect("<")?;
        let axes = self.list("[", "]", |p| {
            let name = Attr::Str(p.s.string()?.into());
            p.s.expect("=")?;
            Ok(Attr::dict([("name", name), ("size", Attr::Int(p.s.digits()?))]))
        })?;
        let rest = self.fields(if self.s.peek() == b',' { "," } else { "" }, ">")?;
        let device_ids = rest.get("device_ids").cloned().unwrap_or(Attr::Unset);
        Ok(Attr::dict([("axes", Attr::list(axes)), ("device_ids", device_ids)]))
    }

    pub(super) fn shardings(&mut self) -> Result<Attr> {
        Ok(Attr::list(self.list("[", "]", Self::sharding)?))
    }

    /// `<@mesh, [{"x"}, {"y", ?}p1], replicated={...}, unreduced={...}>`.
    pub(super) fn sharding(&mut self) -> Result<Attr> {
        self.s.expect("<")?;
        let mesh = if self.s.eat_word("mesh") { self.mesh()? } else { Attr::Str(self.s.symbol()?.into()) };
        self.s.expect(",")?;
        let dims = self.list("[", "]", |p| {
            let axes = p.axis_set()?;
            let priority = p.s.peek_word();
            p.s.advance(priority.len());
            Ok(axes)
        })?;
        let mut unreduced = Attr::Unset;
        while self.s.eat(",") {
            let kind = self.s.word()?;
            self.s.expect("=")?;
            let reduction = self.s.peek_word();
            self.s.advance(reduction.len());
            let axes = self.axis_set()?;
            if kind != "replicated" {
                unreduced = axes;
            }
        }
        self.s.expect(">")?;
        Ok(Attr::dict([("mesh", mesh), ("dims", Attr::list(dims)), ("unreduced", unreduced)]))
    }

    /// `{"x", "y":(1)2, ?}`.
    pub(super) fn axis_set(&mut self) -> Result<Attr> {
        let axes = self.list("{", "}", |p| {
            if p.s.eat("?") {
                return Ok(None);
            }
            let name = Attr::Str(p.s.string()?.into());
            let part = if p.s.eat(":") { p.sub_axis()? } else { Attr::Unset };
            Ok(Some(Attr::dict([("name", name), ("sub_axis_info", part)])))
        })?;
        Ok(Attr::List(axes.into_iter().flatten().collect()))
    }

    /// `(pre_size)size`.
    pub(super) fn sub_axis(&mut self) -> Result<Attr> {
        self.s.expect("(")?;
        let before = Attr::Int(self.s.digits()?);
        self.s.expect(")")?;
        Ok(Attr::list(vec![before, Attr::Int(self.s.digits()?)]))
    }
}
