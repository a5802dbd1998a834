//! Which client a request comes from, behind proxies too.

use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

/// The key of every request that has no address.
pub const UNKNOWN: &str = "unknown";

/// An address as servers and proxies write it: maybe with a port, a zone or an IPv4 mapping.
pub fn parse(text: &str) -> Option<IpAddr> {
    let text = text.trim();
    let host = match (text.strip_prefix('['), text.rsplit_once(':')) {
        (Some(bracketed), _) => bracketed.split(']').next()?,
        (_, Some((host, _port))) if !host.contains(':') || host.contains('.') => host,
        _ => text,
    };
    let address: IpAddr = host.split('%').next()?.parse().ok()?;
    Some(address.to_canonical())
}

/// A network, or an address as the network of itself alone.
pub fn parse_network(text: &str) -> Option<IpNet> {
    let network = match text.split_once('/') {
        None => IpNet::from(text.parse::<IpAddr>().ok()?),
        Some((address, mask)) => match mask.parse() {
            Ok(mask) => IpNet::with_netmask(address.parse().ok()?, mask).ok()?,
            Err(_) => text.parse().ok()?,
        },
    };
    if let IpNet::V6(network) = network
        && let Some(first) = network.network().to_ipv4_mapped()
    {
        return Some(Ipv4Net::new(first, network.prefix_len() - 96).ok()?.into());
    }
    Some(network)
}

pub fn is_within(host: &str, networks: &[IpNet]) -> bool {
    parse(host).is_some_and(|address| networks.iter().any(|network| network.contains(&address)))
}

/// Whether a peer at this address is on the server's own side of the internet.
pub fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(v4) => {
            let is_carriers = v4.octets()[0] == 100 && v4.octets()[1] >> 6 == 1;
            v4.is_private() || v4.is_loopback() || v4.is_link_local() || is_carriers
        }
        IpAddr::V6(v6) => v6.is_loopback() || v6.is_unique_local() || v6.is_unicast_link_local(),
    }
}

/// One key for one client: no port, no IPv4 mapping, and an IPv6 network as a whole.
///
/// None if that is `host` as it stands.
pub fn key_of(host: &str, (ipv4_prefix, ipv6_prefix): (u8, u8)) -> Option<String> {
    if ipv4_prefix == 32 && !host.is_empty() && !host.contains([':', '[']) {
        return None;
    }
    let key = parse(host).and_then(|address| match address {
        IpAddr::V4(v4) if ipv4_prefix == 32 => Some(v4.to_string()),
        IpAddr::V4(v4) => Some(Ipv4Net::new(v4, ipv4_prefix).ok()?.trunc().to_string()),
        IpAddr::V6(v6) => Some(Ipv6Net::new(v6, ipv6_prefix).ok()?.trunc().to_string()),
    });
    Some(key.unwrap_or_else(|| UNKNOWN.into()))
}

/// Who may say where a request came from: a number of hops, or these peers.
#[derive(Default)]
pub struct Proxies {
    pub hops: usize,
    pub networks: Vec<IpNet>,
    pub unix: bool,
}

impl Proxies {
    pub fn trust(&self, host: &str) -> bool {
        match host {
            "" => self.unix,
            _ => is_within(host, &self.networks),
        }
    }

    /// The client, given the value of the header with that name, which is in lower case.
    pub fn client<'a>(&self, peer: &'a str, (header, value): (&str, &'a str)) -> &'a str {
        let mut hops = value.rsplit(',').map(str::trim);
        let named = match header {
            "x-forwarded-for" => return self.nearest_untrusted(peer, hops),
            "forwarded" => return self.nearest_untrusted(peer, hops.map(forwarded_for)),
            // It always adds a port, and puts no brackets around IPv6.
            "cloudfront-viewer-address" => hops.next().and_then(|it| Some(it.rsplit_once(':')?.0)),
            _ => hops.next(),
        };
        let is_believed = self.hops > 0 || self.trust(peer);
        (named.filter(|it| is_believed && parse(it).is_some())).unwrap_or(peer)
    }

    /// `hops` starts from the right end of the header, which is the only one that is sure.
    fn nearest_untrusted<'a>(
        &self,
        peer: &'a str,
        mut hops: impl Iterator<Item = &'a str>,
    ) -> &'a str {
        if self.hops > 0 {
            let chosen = hops.nth(self.hops - 1);
            return chosen.filter(|hop| parse(hop).is_some()).unwrap_or(peer);
        }
        let mut client = peer;
        // A proxy that cannot name its client answers for it.
        while self.trust(client)
            && let Some(hop) = hops.next().filter(|hop| parse(hop).is_some())
        {
            client = hop;
        }
        client
    }
}

/// The `for` of one element of RFC 7239's header, or "".
fn forwarded_for(element: &str) -> &str {
    (element.split(';').filter_map(|pair| pair.split_once('=')))
        .find(|(name, _)| name.trim().eq_ignore_ascii_case("for"))
        .map_or("", |(_, value)| value.trim().trim_matches('"'))
}
