# A scheduler, workers, MinIO and the dashboard on one machine. docs/compose.md gives the commands.
x-bovwdist: &bovwdist
  image: bovwdist
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  init: true
  read_only: true
  cap_drop: [ALL]
  tmpfs: ["/tmp:exec,mode=1777"]
  volumes: ["${IMAGES:?set IMAGES to a folder of images}:/images:ro"]
  environment:
    BOVWDIST_CLUSTER_SECRET: ${BOVWDIST_CLUSTER_SECRET:?set it to 32 or more random characters}
    BOVWDIST_DASHBOARD_TOKEN: ${BOVWDIST_DASHBOARD_TOKEN:?set it to 16 or more random characters}
    AWS_ENDPOINT_URL: http://minio:9000
    AWS_ACCESS_KEY_ID: bovwdist
    AWS_SECRET_ACCESS_KEY: ${MINIO_PASSWORD:?set it to 8 or more random characters}
    AWS_EC2_METADATA_DISABLED: "true"

services:
  minio:
    image: minio/minio
    entrypoint: ["sh", "-c", "mkdir -p /data/bovwdist && exec minio server /data"]
    environment:
      MINIO_ROOT_USER: bovwdist
      MINIO_ROOT_PASSWORD: ${MINIO_PASSWORD:?set it to 8 or more random characters}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    volumes: ["store:/data"]

  scheduler:
    <<: *bovwdist
    command: ["scheduler", "--host", "0.0.0.0"]

  worker:
    <<: *bovwdist
    command: ["worker", "tls://scheduler:8786", "--workers", "1"]
    depends_on: [scheduler, minio]
    restart: unless-stopped
    deploy:
      replicas: 2

  dashboard:
    <<: *bovwdist
    command: ["dashboard", "s3://bovwdist/store", "--host", "0.0.0.0"]
    depends_on: [minio]
    ports: ["127.0.0.1:8780:8780"]

  driver:
    <<: *bovwdist
    command: ["run", "/images", "--out", "s3://bovwdist/store", "--scheduler", "tls://scheduler:8786"]
    depends_on: [worker]
    profiles: [run]

volumes:
  store:
