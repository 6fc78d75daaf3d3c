# One run on one node. `bovwdist submit kubernetes` makes such a job, for one node or several.
apiVersion: batch/v1
kind: Job
metadata:
  name: bovwdist
spec:
  backoffLimit: 3 # a new pod resumes the run
  template:
    spec:
      restartPolicy: Never
      serviceAccountName: bovwdist
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: bovwdist
          image: bovwdist
          args: [run, "s3://my-bucket/photos", --out, "s3://my-bucket/store", --workers, "8"]
          envFrom:
            - secretRef: { name: bovwdist-storage, optional: true }
          resources:
            requests: { cpu: "8", memory: 18Gi }
            limits: { memory: 18Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: tmp, mountPath: /tmp }
      volumes:
        - { name: tmp, emptyDir: {} }
