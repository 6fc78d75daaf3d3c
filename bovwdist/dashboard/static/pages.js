// Pages are rendered on the server, and the scripts only fetch them.

export async function fetchPage(address, options) {
  const response = await fetch(address, options);
  return { status: response.status, page: new DOMParser().parseFromString(await response.text(), "text/html") };
}
