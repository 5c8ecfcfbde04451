//! The requests of one fetch or push: where they go, and with which credentials.
//!
//! Credentials are sent only once the server has asked for them. A redirect never leads to another host, or from HTTPS
//! to HTTP, so no request and no credential goes there.

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, CONTENT_TYPE, LOCATION, WWW_AUTHENTICATE};
use reqwest::{Method, RequestBuilder, Response, StatusCode};
use url::Url;

use super::client::{client_for, explain, wait};
use super::transfer::{Download, Upload, discard};
use crate::source::credentials::{GitCredentials, Login};
use crate::source::transport::deadline::Deadline;

const REDIRECT_LIMIT: usize = 15;
const LISTING_PATH: &str = "/info/refs";

/// Where the next login comes from, if the server asks for one. Each is tried once.
enum NextLogin {
    FromUrl,
    FromCredentials,
    NoneLeft,
    /// A redirect has led to another server than the one that the credentials are for.
    Withheld,
}

pub struct Session {
    /// As it was given, with any user name and password.
    given_url: Url,
    /// The repository's address after redirects, with no user name or password.
    base_url: Url,
    /// `git-upload-pack` or `git-receive-pack`.
    program: &'static str,
    credentials: GitCredentials,
    login: Option<Login>,
    next_login: NextLogin,
    deadline: Deadline,
}

impl Session {
    pub fn new(url: &str, program: &'static str, credentials: GitCredentials, deadline: Deadline) -> Result<Self> {
        let given_url = Url::parse(url).context("the address is not valid")?;
        let has_login = !given_url.username().is_empty() || given_url.password().is_some();
        let next_login = if has_login { NextLogin::FromUrl } else { NextLogin::FromCredentials };
        let base_url = bare(given_url.clone());
        Ok(Self { given_url, base_url, program, credentials, login: None, next_login, deadline })
    }

    /// Only this request may be redirected, and the later ones then go to the new address.
    pub fn list_references(&mut self) -> Result<Download> {
        for _ in 0..REDIRECT_LIMIT {
            let response = self.send_with_login(Self::get_listing)?;
            if !is_redirect(&response) {
                return self.accept(response, "advertisement");
            }
            let location = response.headers().get(LOCATION).context("redirect without location")?;
            self.base_url = redirected(response.url(), &String::from_utf8_lossy(location.as_bytes()))?;
            discard(response);
            if !is_same_server(&self.given_url, &self.base_url) {
                self.login = None;
                self.next_login = NextLogin::Withheld;
            }
        }
        bail!("too many redirects")
    }

    pub fn post(&mut self, body: Bytes) -> Result<Download> {
        let response = self.send_with_login(|session| {
            let request = session.post_request()?.body(body.clone());
            session.send(request)?.map_err(explain)
        })?;
        self.accept(response, "result")
    }

    /// A POST that is too large to keep, and so cannot be repeated with other credentials.
    pub fn begin_upload(&self) -> Result<Upload> {
        Upload::begin(self.post_request()?, self.deadline)
    }

    pub fn end_upload(&self, upload: Upload) -> Result<Download> {
        self.accept(upload.end()?, "result")
    }

    fn get_listing(&self) -> Result<Response> {
        let mut url = self.url_of(LISTING_PATH);
        url.set_query(Some(&format!("service={}", self.program)));
        match self.send(self.request(Method::GET, url.clone())?)? {
            // The server may have closed the last poll's connection just as this request went out on it.
            Err(error) if !error.is_connect() => self.send(self.request(Method::GET, url)?)?.map_err(explain),
            sent => sent.map_err(explain),
        }
    }

    fn post_request(&self) -> Result<RequestBuilder> {
        let request = self.request(Method::POST, self.url_of(&format!("/{}", self.program)))?;
        Ok(request.header(CONTENT_TYPE, self.media_type("request")).header(ACCEPT, self.media_type("result")))
    }

    fn request(&self, method: Method, url: Url) -> Result<RequestBuilder> {
        let request = client_for(&self.base_url)?.request(method, url);
        Ok(match &self.login {
            Some(login) => request.basic_auth(&login.username, Some(&login.password)),
            None => request,
        })
    }

    /// The outer error is the deadline's.
    fn send(&self, request: RequestBuilder) -> Result<reqwest::Result<Response>> {
        wait(self.deadline, async move { request.send().await })
    }

    /// Repeats a request with the next login for as long as the server asks for one.
    fn send_with_login(&mut self, send: impl Fn(&Self) -> Result<Response>) -> Result<Response> {
        loop {
            let response = send(self)?;
            if response.status() != StatusCode::UNAUTHORIZED {
                return Ok(response);
            }
            let takes_password = takes_password(&response);
            discard(response);
            // A server that has refused a password need not name its methods again.
            ensure!(takes_password || self.login.is_some(), "server requires authentication that we do not support");
            self.login = Some(self.take_next_login()?);
        }
    }

    fn take_next_login(&mut self) -> Result<Login> {
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let username = decode(self.given_url.username());
        match self.next_login {
            // This is tried with no password too, since some hosts take a token as the user name.
            NextLogin::FromUrl => {
                self.next_login = NextLogin::FromCredentials;
                Ok(Login { username, password: decode(self.given_url.password().unwrap_or_default()) })
            }
            NextLogin::FromCredentials => {
                self.next_login = NextLogin::NoneLeft;
                let username = if username.is_empty() { None } else { Some(username) };
                self.credentials.login(&self.given_url, username)
            }
            NextLogin::NoneLeft => bail!("the server refused the token; check that it is valid and has access"),
            NextLogin::Withheld => {
                bail!("it redirects to {}, which is not given the credentials; use that address", self.base_url)
            }
        }
    }

    /// Refuses anything but Git's own answer, such as a login page.
    fn accept(&self, response: Response, kind: &str) -> Result<Download> {
        ensure!(!is_redirect(&response), "unexpected redirect");
        match response.status() {
            StatusCode::OK => {}
            StatusCode::UNAUTHORIZED => bail!("unexpected authentication failure"),
            StatusCode::PROXY_AUTHENTICATION_REQUIRED => bail!("proxy authentication required"),
            status => bail!("unexpected http status code: {}", status.as_u16()),
        }
        let media_type = response.headers().get(CONTENT_TYPE).context("no content-type header in response")?;
        let media_type = String::from_utf8_lossy(media_type.as_bytes()).into_owned();
        ensure!(media_type == self.media_type(kind), "invalid content-type: '{media_type}'");
        Ok(Download::new(response, self.deadline))
    }

    fn media_type(&self, kind: &str) -> String {
        format!("application/x-{}-{kind}", self.program)
    }

    fn url_of(&self, path: &str) -> Url {
        let mut url = self.base_url.clone();
        url.set_path(&format!("{}{path}", self.base_url.path().trim_end_matches('/')));
        url
    }
}

fn is_redirect(response: &Response) -> bool {
    matches!(response.status().as_u16(), 301 | 302 | 303 | 307 | 308)
}

fn takes_password(response: &Response) -> bool {
    let headers = response.headers().get_all(WWW_AUTHENTICATE);
    headers.iter().any(|header| {
        let challenges = String::from_utf8_lossy(header.as_bytes()).to_ascii_lowercase();
        challenges.split(',').any(|challenge| challenge.split_whitespace().next() == Some("basic"))
    })
}

/// The repository's new address, after the listing at `from` was redirected.
fn redirected(from: &Url, location: &str) -> Result<Url> {
    let mut to = bare(from.join(location).context("the redirect's address is not valid")?);
    let is_as_secure = to.scheme() == from.scheme() || to.scheme() == "https";
    ensure!(is_as_secure, "cannot redirect from '{}' to '{}'", from.scheme(), to.scheme());
    let from_host = from.host_str().unwrap_or_default();
    let to_host = to.host_str().unwrap_or_default();
    ensure!(from_host == to_host, "cannot redirect from '{from_host}' to '{to_host}'");
    if let Some(path) = to.path().strip_suffix(LISTING_PATH).map(String::from) {
        to.set_path(&path);
    }
    Ok(to)
}

/// Another port of a host can be anybody's. Going from HTTP to HTTPS on their usual ports stays with the server.
fn is_same_server(given: &Url, reached: &Url) -> bool {
    given.host() == reached.host() && given.port() == reached.port()
}

/// Only the scheme, host, port and path. reqwest would send a URL's password unasked.
fn bare(mut url: Url) -> Url {
    // These fail only for a URL that can have no user.
    let _ = url.set_username("");
    let _ = url.set_password(None);
    url.set_query(None);
    url.set_fragment(None);
    url
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_stays_on_the_host_and_never_drops_tls() {
        let follow = |scheme: &str, location: &str| {
            let from = format!("{scheme}://git.example/a/info/refs?service=git-upload-pack").parse().unwrap();
            redirected(&from, location).map_or_else(|error| error.to_string(), String::from)
        };
        assert_eq!(follow("https", "/b.git/info/refs?service=git-upload-pack"), "https://git.example/b.git");
        assert_eq!(follow("http", "https://me:pw@GIT.example:8443/a/info/refs"), "https://git.example:8443/a");
        assert_eq!(follow("https", "http://git.example/a"), "cannot redirect from 'https' to 'http'");
        for elsewhere in ["https://other.example/a", "//other.example/a", "https://git.example@other.example/a"] {
            assert_eq!(follow("https", elsewhere), "cannot redirect from 'git.example' to 'other.example'");
        }
    }
}
