//! Types.

use super::{Parser, literal};
use crate::ir::Element;
use crate::stablehlo::quantized::Fields;
use crate::stablehlo::tree::Ty;
use crate::{Error, Result};

impl Parser<'_> {
    pub(super) fn ty(&mut self) -> Result<Ty> {
        self.s.enter()?;
        let ty = match self.s.peek() {
            b'(' => self.function_type().map(|_| Ty::Other("function".into()))?,
            b'!' => self.dialect_type()?,
            _ => match self.s.word().map_err(|_| self.s.expected("a type"))? {
                "tensor" => self.tensor_type()?,
                "tuple" => Ty::tuple(self.list("<", ">", Self::ty)?),
                "complex" => {
                    self.s.expect("<")?;
                    let part = self.ty()?;
                    self.s.expect(">").map(|()| Ty::complex(&part))?
                }
                name if self.s.peek() == b'<' => self.s.skip_brackets().map(|()| Ty::Other(name.into()))?,
                name => Ty::named(name),
            },
        };
        self.s.leave();
        Ok(ty)
    }

    fn dialect_type(&mut self) -> Result<Ty> {
        let name = self.s.name_after("!")?;
        Ok(match name {
            "stablehlo.token" | "mhlo.token" => Ty::Token,
            "stablehlo.future" => Ty::tuple(self.list("<", ">", Self::ty)?),
            "quant.uniform" => self.quantized_type()?,
            _ if self.s.peek() == b'<' => self.s.skip_brackets().map(|()| Ty::Other(format!("!{name}").into()))?,
            _ => self.type_aliases.get(name).cloned().unwrap_or_else(|| Ty::Other(format!("!{name}").into())),
        })
    }

    /// `<i8<-127:127>:f32:0, {0.5:-3, 0.25}>`, of which the range, the axis and the zero points are optional.
    fn quantized_type(&mut self) -> Result<Ty> {
        let start = self.s.clone();
        self.s.expect("<")?;
        let storage = self.s.word()?;
        let width = ["i", "si", "u", "ui"].iter().find_map(|kind| storage.strip_prefix(kind)?.parse().ok());
        let range = self.s.eat("<").then(|| Ok::<_, Error>(self.parsed(":")?..=self.parsed(">")?)).transpose()?;
        self.s.expect(":")?;
        let expressed = self.ty()?;
        let has_axis = self.s.eat(":");
        let Some(bits) = width.filter(|_| self.s.peek() != b'{') else {
            self.s = start;
            return self.s.skip_brackets().map(|()| Ty::Other("!quant.uniform with blocks or stored floats".into()));
        };
        let axis = has_axis.then(|| self.s.digits()).transpose()?;
        self.s.expect(",")?;
        let pair = |p: &mut Self| {
            let scale =
                literal::bits(p.s.number()?, Element::F64).ok_or_else(|| p.s.error("a scale is not a number"))?;
            Ok((f64::from_bits(scale), if p.s.eat(":") { p.parsed("")? } else { 0 }))
        };
        let pairs = if has_axis { self.list("{", "}", pair)? } else { vec![pair(self)?] };
        self.s.expect(">")?;
        let (is_signed, (scales, zero_points)) = (!storage.starts_with('u'), pairs.into_iter().unzip());
        Fields { is_signed, bits, range, expressed, axis, scales, zero_points }.ty().map_err(|it| it.at(&start.span()))
    }

    /// An integer, and the punctuation after it.
    fn parsed(&mut self, end: &str) -> Result<i64> {
        let start = self.s.clone();
        let value = self.s.number()?.parse().map_err(|_| start.expected("an integer"))?;
        self.s.expect(end).map(|()| value)
    }

    fn tensor_type(&mut self) -> Result<Ty> {
        self.s.expect("<")?;
        let unranked = self.s.eat("*x");
        let mut dims = Vec::new();
        while matches!(self.s.peek(), b'?' | b'0'..=b'9') {
            dims.push(if self.s.eat("?") { None } else { Some(self.s.digits()?) });
            self.s.expect("x")?;
        }
        let mut ty = Ty::tensor(&self.ty()?, dims).map_err(|error| error.at(&self.s.span()))?;
        if self.s.eat(",") {
            if !["#stablehlo.bounds", "#stablehlo.type_extensions", "#mhlo.type_extensions"]
                .iter()
                .any(|bounds| self.s.rest().starts_with(bounds))
            {
                ty = Ty::Other(format!("{ty} with an encoding").into());
            }
            self.attribute()?;
        }
        self.s.expect(">")?;
        Ok(if unranked { Ty::Other("tensor<*x...>".into()) } else { ty })
    }

    /// `(inputs) -> results`, of which the results are kept.
    pub(super) fn function_type(&mut self) -> Result<Vec<Ty>> {
        self.list("(", ")", Self::ty)?;
        self.s.expect("->")?;
        self.result_types()
    }

    pub(super) fn result_types(&mut self) -> Result<Vec<Ty>> {
        if self.s.peek() == b'(' { self.list("(", ")", Self::ty) } else { Ok(vec![self.ty()?]) }
    }

    /// Types separated by commas, with no brackets.
    pub(super) fn bare_types(&mut self) -> Result<Vec<Ty>> {
        let mut types = vec![self.ty()?];
        while self.s.eat(",") {
            types.push(self.ty()?);
        }
        Ok(types)
    }
}
