//! Downloads from a chart repository. Every address is checked, also those that an index or a redirect names.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use flotilla_core::allow_list::AllowList;
use flotilla_core::problem::clipped;
use flotilla_system::http::{self, BodyError};
use reqwest::header::LOCATION;
use reqwest::{Response, StatusCode};
use url::Url;

use super::logins::Login;

const DEADLINE: Duration = Duration::from_secs(120);
const REDIRECT_LIMIT: usize = 10;

pub struct Downloader<'a> {
    pub repository: &'a Url,
    /// Sent only to the repository's own scheme, host and port.
    pub login: Option<Login>,
    pub allowed: &'a AllowList,
}

impl Downloader<'_> {
    /// The body, if it has at most `limit` bytes. Blocks.
    pub fn get(&self, url: &Url, limit: usize) -> Result<Vec<u8>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        runtime.block_on(async {
            let download = async { read_body(self.follow_redirects(url.clone()).await?, limit).await };
            tokio::time::timeout(DEADLINE, download).await.with_context(|| format!("it took over {DEADLINE:?}"))?
        })
    }

    async fn follow_redirects(&self, mut url: Url) -> Result<Response> {
        // A server may label an archive as gzip-encoded, and its digest is of the packed bytes.
        let client = http::client_builder().no_gzip().build()?;
        for _ in 0..=REDIRECT_LIMIT {
            ensure!(
                url.scheme() == "https" || self.allowed.allows(&url),
                "{} is not HTTPS, and --allow-endpoint does not list it",
                redacted(&url)
            );
            let mut request = client.get(url.clone());
            if let Some(login) = &self.login
                && login.has_user_or_password()
                && url.origin() == self.repository.origin()
            {
                request = request.basic_auth(&login.user, Some(&login.password));
            }
            let response = request.send().await.map_err(reqwest::Error::without_url);
            let response = response.with_context(|| format!("cannot reach {}", redacted(&url)))?;
            match response.status() {
                StatusCode::OK => return Ok(response),
                status if status.is_redirection() => url = redirect_target(&url, &response)?,
                status => bail!("{} answers {status}", redacted(&url)),
            }
        }
        bail!("it redirects more than {REDIRECT_LIMIT} times")
    }
}

fn redirect_target(url: &Url, response: &Response) -> Result<Url> {
    let location = response.headers().get(LOCATION).and_then(|location| location.to_str().ok());
    let target = location.and_then(|location| url.join(location).ok());
    target.with_context(|| format!("{} redirects to no valid address", redacted(url)))
}

async fn read_body(response: Response, limit: usize) -> Result<Vec<u8>> {
    match http::read_limited(response, limit).await {
        Ok(body) => Ok(body.into()),
        Err(BodyError::TooLarge(_)) => bail!("it is over {} MiB", limit >> 20),
        Err(error) => Err(error.into()),
    }
}

/// The URL without its login and query, since a redirect to object storage is signed there.
fn redacted(url: &Url) -> String {
    let host_and_path = &url[url::Position::BeforeHost..url::Position::AfterPath];
    clipped(&format!("{}://{host_and_path}", url.scheme()), 200)
}
